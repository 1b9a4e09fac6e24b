// The manual's Terraform example, in OpenTofu and offline: built-in resources stand in for the providers'.
import { once } from "node:events";
import { createServer } from "node:http";
import { onTestFinished } from "vitest";
import { toolPath } from "../support/harness/index.ts";
import { nodesOf } from "./pages.ts";

/** `onDestroy` gets the type of each stand-in as it goes. Returns a function that runs tofu in the terminal. */
export async function useExample(terminal, page: string, { configFile, onDestroy }) {
  const server = createServer(({ url }, response) => void (onDestroy(url.slice(1)), response.end()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const report = (type) => `provisioner "local-exec" {
    when = destroy
    interpreter = [${JSON.stringify(process.execPath)}, "-e"]
    command = "fetch('http://127.0.0.1:${server.address().port}/${type}')"
  }`;

  const { value } = (await nodesOf(page)).find(({ lang }) => lang === "hcl");
  const others = [];
  const example = value
    .replace(
      /resource "(azurerm_\w+)" "\w+" \{/g,
      (_, type) => `resource "terraform_data" "${type}" {\n${report(type)}`,
    )
    .replace(/\b((?:azurerm|local)_\w+)\.\w+(\.filename)?/g, (_, type, file) => {
      others.push(
        `resource "terraform_data" "${type}" {\ninput = ${JSON.stringify(configFile)}\n${report(type)}\n}`,
      );
      return `terraform_data.${type}${file ? ".output" : ""}`;
    });
  const variables = [
    'variable "cluster_name" { default = "prod" }',
    'variable "pod_cidr" { default = "10.244.0.0/16" }',
  ];
  terminal.write("main.tf", [example, ...others, ...variables].join("\n"));
  terminal.env.CHECKPOINT_DISABLE = "1";
  return (args: string, code = 0) =>
    terminal.type(`'${toolPath("tofu")}' ${args} -no-color -input=false`, code);
}
