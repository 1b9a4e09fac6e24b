// The Compute SDK on top of our Resource Manager client, which signs in, waits out throttling and pins the
// API versions that sovereign clouds have.
import { createComputeManagement, type ComputeManagementContext } from "@azure/arm-compute/api";
import { createHttpHeaders, type HttpClient } from "@azure/core-rest-pipeline";
import type { TokenCredential } from "@azure/identity";
import { targetOf } from "../../shared/azure/arm/target.ts";
import type { Arm } from "../../shared/azure/arm/arm.ts";

export function computeClient(arm: Arm, subscription: string, signal: AbortSignal): ComputeManagementContext {
  const httpClient: HttpClient = {
    async sendRequest(request) {
      const { pathname, searchParams } = new URL(request.url);
      searchParams.delete("api-version");
      const [id, query] = [decodeURIComponent(pathname), Object.fromEntries(searchParams)];
      const body = targetOf(id).isCollection
        ? { value: (await arm.list(id, signal, query)) ?? [] }
        : await arm.get(id, signal, query);
      const headers = createHttpHeaders({ "content-type": "application/json" });
      const bodyAsText = JSON.stringify(body ?? { error: { code: "NotFound", message: id } });
      return { request, headers, bodyAsText, status: body ? 200 : 404 };
    },
  };
  // With no credential the SDK adds no token of its own.
  const none = undefined as unknown as TokenCredential;
  return createComputeManagement(none, subscription, { httpClient, retryOptions: { maxRetries: 0 } });
}
