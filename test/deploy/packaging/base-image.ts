import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { tempDir } from "../../support/harness/index.ts";

const which = (name) => execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();

/**
 * A build context for a stand-in of node:24-slim, made of this machine's Node, npm and shell, so that no
 * image has to be pulled. As in Debian, /bin is a link to /usr/bin.
 */
export function baseImageContext(): string {
  const context = tempDir("base");
  const root = join(context, "root");
  const copy = (from, to) => cpSync(realpathSync(from), join(root, to), { recursive: true });

  const programs = ["sh", "env", "install", "ln", "mkdir", "rm"].map((name) => [
    which(name),
    `/usr/bin/${name}`,
  ]);
  for (const [from, to] of [...programs, [process.execPath, "/usr/local/bin/node"]]) {
    copy(from, to);
    const libraries = execFileSync("ldd", [realpathSync(from)], { encoding: "utf8" });
    for (const [, name, path] of libraries.matchAll(/^\t(?:(\S+) => )?(\/\S+)/gm)) {
      copy(path, name && !name.startsWith("/") ? `/usr/lib/${name}` : (name ?? path));
    }
  }
  copy(dirname(dirname(realpathSync(which("npm")))), "/usr/local/lib/node_modules/npm");
  symlinkSync("../lib/node_modules/npm/bin/npm-cli.js", join(root, "usr/local/bin/npm"));
  symlinkSync("usr/bin", join(root, "bin"));
  for (const dir of ["etc", "root", "tmp"]) mkdirSync(join(root, dir));
  writeFileSync(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\n");

  // The build installs from the developer's own npm registry.
  const registry = execFileSync("npm", ["config", "get", "registry"], {
    encoding: "utf8",
    stdio: "pipe",
  }).trim();
  const env = ["PATH=/usr/local/bin:/usr/bin", "LD_LIBRARY_PATH=/usr/lib", `npm_config_registry=${registry}`];
  if (process.env.NODE_EXTRA_CA_CERTS) {
    copy(process.env.NODE_EXTRA_CA_CERTS, "/etc/registry-ca.pem");
    env.push("npm_config_cafile=/etc/registry-ca.pem");
  }
  writeFileSync(join(context, "Dockerfile"), `FROM scratch\nCOPY root/ /\nENV ${env.join(" ")}\n`);
  return context;
}

/** A build context for a stand-in of a distroless base: this machine's C library, and no program at all. */
export function bareImageContext(): string {
  const context = tempDir("bare");
  const found = execFileSync("ldd", [realpathSync(which("sh"))], { encoding: "utf8" });
  const [libc] = /\/\S+libc\.so\.6/.exec(found);
  const [loader] = /\/\S+ld-linux\S+/.exec(found);
  const others = ["libm.so.6", "libdl.so.2", "libpthread.so.0"].map((name) => join(dirname(libc), name));
  for (const path of [libc, loader, ...others]) cpSync(realpathSync(path), join(context, "root", path));
  writeFileSync(join(context, "Dockerfile"), "FROM scratch\nCOPY root/ /\nENV PATH=/usr/local/bin:/bin\n");
  return context;
}
