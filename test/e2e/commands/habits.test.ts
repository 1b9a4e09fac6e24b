// What needs no cluster: check, completion, and the command as a kubectl plugin.
import { mkdirSync, symlinkSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { expect, test } from "vitest";
import { CONTROLLER } from "../../support/azure/world.ts";
import { commandPath, runProcess, tempDir, tempFile, toolPath } from "../../support/harness/index.ts";

const manifest = (annotation) => `apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    service.beta.kubernetes.io/${annotation}
spec: { type: LoadBalancer, ports: [{ port: 80 }] }
`;

const cwd = tempDir();
mkdirSync(join(cwd, "app/deep"), { recursive: true });
tempFile("held.yaml", manifest('azure-load-balancer-internal: "ture"'), join(cwd, "app/deep"));
tempFile("odd.yml", manifest('azure-made-up-entirely: "1"'), join(cwd, "app"));
tempFile("README.md", "a: [", join(cwd, "app"));

function shell(script: string) {
  const bin = tempDir();
  const links = {
    ccm: CONTROLLER,
    osc: "osc-cloud-controller-manager",
    "kubectl-azure": CONTROLLER,
    "kubectl_complete-azure": CONTROLLER,
  };
  for (const [name, command] of Object.entries(links)) symlinkSync(commandPath(command), join(bin, name));
  const PATH = [bin, dirname(process.execPath), dirname(toolPath("kubectl")), process.env.PATH].join(
    delimiter,
  );
  return runProcess("bash", ["-c", script], { cwd, env: { PATH, KUBECONFIG: "none" } });
}

test.each([
  [
    "ccm check -f app",
    3,
    /^app\/deep\/held.yaml:6: error: .*\napp\/odd.yml:6: warning: .*\nChecked 2 .*1 error, 1 warning/,
  ],
  [
    "ccm check -f - -n shop -o github < app/odd.yml",
    0,
    /^::warning file=<stdin>,line=6,title=\w+ in Service shop\/web::/,
  ],
  ["ccm check -f app/odd.yml app/deep -o json", 3, /^\{\n {2}"services": 2,/],
  ["ccm check -f app missing.yaml", 1, /held.yaml[^]*missing.yaml: error: .*no such file/],
  ["true | ccm check -f -", 0, /no Kubernetes object/],
  ["yes 'a: b' | ccm check -f -", 1, /limit of 16 MiB/],
  ["ccm check", 2, /say what to check/],
  [
    `echo '{"vmType": "vms"}' > azure.json; ccm check --cloud-config azure.json`,
    3,
    /error: location is missing[^]*warning: vmType/,
  ],
  ["osc check -f app", 0, /Checked 2 LoadBalancer Services: no problems/],
  ["kubectl azure -n shop check -f app", 3, /Service shop\/web/],
  ["kubectl azure", 0, /^Usage: kubectl azure COMMAND[^]*explain/],
  ["kubectl azure --leader-elect=false", 2, /unknown flag/],
  ["kubectl __complete azure ex 2>/dev/null", 0, /^explain\n:0/],
])("%s exits with %i", async (script, code, output) => {
  expect(await shell(script)).toMatchObject({ code, log: expect.stringMatching(output) });
});

test.each([
  ["ex", "explain"],
  ["cleanup --cluster-i", "--cluster-is-gone"],
  ["check --output g", "github"],
])("bash completes %j", async (line, wanted) => {
  const ask = `COMP_WORDS=(ccm ${line}); COMP_CWORD=${line.split(" ").length}; _ccm_yargs_completions; echo "\${COMPREPLY[@]}"`;
  expect((await shell(`source <(ccm completion bash); ${ask}`)).log).toBe(`${wanted}\n`);
});
