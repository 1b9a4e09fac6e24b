import { runController } from "../main.ts";
import { OUTSCALE } from "./cloud.ts";

runController(OUTSCALE);
