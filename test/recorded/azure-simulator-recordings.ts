import { readRecording } from "./recordings.ts";

export const recorded = (...path: string[]) => readRecording("azure-real", ...path);

export const exchangesOf = (name: string) => recorded("exchanges", `${name}.json`).exchanges;
export const replyOf = (name: string, entry: number) =>
  exchangesOf(name).find((exchange) => exchange.entry === entry).reply;
