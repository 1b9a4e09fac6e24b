// Builds all that a release publishes, but for the images. Usage: release.mjs FOLDER IMAGE_REGISTRY [TAG]
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { parseDocument } from "yaml";
import { writeChecksums } from "./checksums.mjs";
import { commands, manifest, root } from "./commands.mjs";
import { TARGETS } from "./single-file/bun.mjs";

const [folder, registry, tag] = process.argv.slice(2);
const out = resolve(folder);
const { name, version } = manifest;
const run = (program, ...args) =>
  execFileSync(program, args, {
    cwd: root,
    encoding: "utf8",
    stdio: ["ignore", "pipe", 2],
    maxBuffer: 2 ** 26,
  });

function checkVersions() {
  const chart = parseDocument(readFileSync(join(root, "deploy/chart/Chart.yaml"), "utf8")).toJS();
  const stated = {
    "Chart.yaml's version": `v${chart.version}`,
    "Chart.yaml's appVersion": chart.appVersion,
    TAG: tag,
  };
  for (const [place, value] of Object.entries(stated)) {
    if (value && value !== `v${version}`)
      throw new Error(`${place} says ${value}, but package.json says v${version}`);
  }
}

function packExecutables() {
  run(process.execPath, "deploy/binaries.mjs", out);
  for (const platform of Object.keys(TARGETS)) {
    // Windows has tar too, and zip would store the one file five times.
    run("tar", "-czf", join(out, `${name}-${version}-${platform}.tar.gz`), "-C", out, platform);
  }
}

/** The published chart and manifests name the published images. */
function packChart(chart) {
  cpSync(join(root, "deploy/chart"), chart, { recursive: true });
  const values = parseDocument(readFileSync(join(chart, "values.yaml"), "utf8"));
  values.setIn(["cloudControllerManager", "imageRepository"], registry);
  writeFileSync(join(chart, "values.yaml"), String(values));
  run("helm", "package", chart, "--destination", join(chart, ".."));
  // npm and Helm would give their archives the same name.
  cpSync(join(chart, `../${name}-${version}.tgz`), join(out, `${name}-chart-${version}.tgz`));
  for (const cloud of new Set(commands.map(({ cloud }) => cloud.replace("outscale", "osc")))) {
    const objects = run("helm", "template", "cloud-provider", chart, `--set=cloudProvider=${cloud}`);
    writeFileSync(join(out, `${name}-${version}-${cloud}.yaml`), objects);
  }
}

/** As "NAME@VERSION". npm's own --omit=dev also drops a package that both a tool and the product use. */
function shippedPackages() {
  const { packages } = JSON.parse(readFileSync(join(root, "package-lock.json"), "utf8"));
  const shipped = Object.entries(packages).filter(([, { dev }]) => !dev);
  return new Set(
    shipped.map(([path, entry]) => `${entry.name ?? path.split("node_modules/").at(-1)}@${entry.version}`),
  );
}

/** npm knows the packages, but not the runtime in the executables. */
function writeBillOfMaterials() {
  const bill = JSON.parse(
    run("npm", "sbom", "--sbom-format=cyclonedx", "--sbom-type=application", "--package-lock-only"),
  );
  const shipped = shippedPackages();
  bill.components = bill.components.filter((component) => shipped.has(component["bom-ref"]));
  bill.dependencies = bill.dependencies
    .filter(({ ref }) => shipped.has(ref))
    .map(({ ref, dependsOn }) => ({ ref, dependsOn: dependsOn.filter((other) => shipped.has(other)) }));
  bill.metadata.component.name = name;
  const top = bill.dependencies.find(({ ref }) => ref === bill.metadata.component["bom-ref"]);
  for (const { build, version } of Object.values(TARGETS)) {
    const ref = `@oven/bun-${build}@${version}`;
    const purl = `pkg:npm/${ref.replace("@", "%40")}`;
    bill.components.push({ "bom-ref": ref, type: "framework", name: `@oven/bun-${build}`, version, purl });
    top.dependsOn.push(ref);
  }
  writeFileSync(join(out, `${name}-${version}.cdx.json`), `${JSON.stringify(bill, null, 2)}\n`);
}

const scratch = mkdtempSync(join(tmpdir(), "release-"));
try {
  checkVersions();
  rmSync(out, { recursive: true, force: true });
  mkdirSync(out, { recursive: true });
  run("npm", "pack", "--silent", `--pack-destination=${out}`);
  packChart(join(scratch, "chart"));
  writeBillOfMaterials();
  packExecutables();
  writeChecksums(out);
  console.log(
    readFileSync(join(out, "SHA256SUMS"), "utf8")
      .replace(/^\S+ +/gm, "Built ")
      .trimEnd(),
  );
} catch (error) {
  console.error(`Cannot build the release: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
