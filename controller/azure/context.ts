import type { Arm } from "../../shared/azure/arm/arm.ts";
import type { AzureConfig } from "../../shared/azure/config/config.ts";
import type { Logger } from "../../shared/log.ts";
import type { Clock } from "../../shared/time.ts";

export interface AzureContext {
  readonly arm: Arm;
  readonly config: AzureConfig;
  readonly clusterName: string;
  /** How long an address that would be released is kept. 0 releases it at once. */
  readonly retainAddressesMs: number;
  readonly allowIdentityChange: boolean;
  readonly log: Logger;
  readonly clock: Clock;
}
