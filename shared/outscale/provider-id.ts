/** "aws", not "osc": the Go provider and Cluster API both write it so, and compare it as text. */
export const providerIdOf = (subregion: string, vmId: string): string => `aws:///${subregion}/${vmId}`;

const PROVIDER_ID = /^(?:(?:aws|osc):\/\/\/?(?:[^/]*\/)|aws:\/\/\/|osc:\/\/\/?)?(i-[\da-z-]+)$/i;

/** Undefined for another provider's ID, such as "rke2://worker-1". */
export function vmIdOf(providerId: string): string | undefined {
  return PROVIDER_ID.exec(providerId)?.[1];
}

export const regionOf = (subregion: string): string => subregion.slice(0, -1);
