/** Azure's published limits, checked before a write so that the Service at fault is the one that is told. */
export const LIMITS = {
  frontends: 600,
  rules: 1500,
  rulesPerInterface: 300,
  poolMembers: 5000,
  privateLinks: 8,
  securityRules: 1000,
  securityAddresses: 4000,
  tags: 50,
  tagName: 512,
  tagValue: 256,
} as const;
