import { runController } from "../main.ts";
import { AZURE } from "./cloud.ts";

runController(AZURE);
