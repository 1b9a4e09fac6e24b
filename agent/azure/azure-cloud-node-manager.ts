import { startAgent } from "../main.ts";
import { azure } from "./cloud.ts";

startAgent(azure);
