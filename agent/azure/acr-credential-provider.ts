import { runProgram } from "../../shared/cli/program.ts";
import { COMMAND, provideCredentials } from "./acr/main.ts";

runProgram(COMMAND.name, provideCredentials);
