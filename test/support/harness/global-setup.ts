import { reserveBuildFolder } from "./commands.ts";

export function setup() {
  reserveBuildFolder();
}
