// Types for undici's agent, which is imported without the rest.

declare module "undici/lib/dispatcher/agent.js" {
  export { Agent as default } from "undici";
}
