import { setFlagsFromString } from "node:v8";

/**
 * The agent runs on every node and is idle nearly always, so it trades peak speed for memory: the optimising
 * compilers and a growing young generation would take a quarter of its footprint.
 */
export function favourMemory(): void {
  setFlagsFromString("--no-turbofan --no-maglev --no-sparkplug --semi-space-growth-factor=1");
  setFlagsFromString("--no-wasm-tier-up --no-wasm-dynamic-tiering");
}
