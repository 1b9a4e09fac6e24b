import { startAgent } from "../main.ts";
import { outscale } from "./cloud.ts";

startAgent(outscale);
