// One VM's metadata service.
import { once } from "node:events";
import { createServer } from "node:http";
import { tagsOf } from "./account.ts";

const nicsOf = (vm) => vm.Nics.filter(({ State }) => State === "in-use");

function pathsOf(vm) {
  const nics = nicsOf(vm);
  const tags = tagsOf(vm);
  const perNic = nics.flatMap((nic) =>
    Object.entries({
      "device-number": nic.LinkNic.DeviceNumber,
      "local-ipv4s": nic.PrivateIps.map(({ PrivateIp }) => PrivateIp).join("\n"),
      "vpc-id": nic.NetId,
      "subnet-id": nic.SubnetId,
    }).map(([name, value]) => [`network/interfaces/macs/${nic.MacAddress}/${name}`, value]),
  );
  return {
    "instance-id": vm.VmId,
    "instance-type": vm.VmType,
    "placement/availability-zone": vm.Placement.SubregionName,
    "placement/cluster": "cluster-7f3a",
    "placement/server": `server-${vm.VmId.slice(2)}`,
    "local-ipv4": vm.PrivateIp,
    "local-hostname": vm.PrivateDnsName,
    hostname: vm.PrivateDnsName,
    "public-ipv4": vm.PublicIp,
    "public-hostname": vm.PublicDnsName,
    mac: nics.find(({ LinkNic }) => LinkNic.DeviceNumber === 0)?.MacAddress,
    "network/interfaces/macs/": nics.map(({ MacAddress }) => `${MacAddress}/`).join("\n"),
    ...Object.fromEntries(perNic),
    tags: Object.keys(tags).join("\n"),
    ...Object.fromEntries(Object.entries(tags).map(([key, value]) => [`tags/${key}`, value])),
  };
}

/** Follows later changes to `vm`. */
export async function startMetadata(vm) {
  const server = createServer((request, response) => {
    const path = decodeURIComponent(request.url).replace("/latest/meta-data/", "");
    metadata.requests.push(path);
    const value = metadata.overrides[path] ?? pathsOf(vm)[path];
    const status = metadata.status ?? value?.status ?? (value === undefined ? metadata.absentStatus : 200);
    response.writeHead(status, { "content-type": "text/plain" }).end(status === 200 ? `${value ?? ""}` : "");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const metadata = {
    url: `http://127.0.0.1:${server.address().port}`,
    requests: [] as string[],
    /** By path: other text, or `{status}`. */
    overrides: {},
    /** If set, every path answers with this status. */
    status: undefined as number | undefined,
    /** An absent value is a 404, or with 200 an empty reply. */
    absentStatus: 404,
    /** Leaves out what the vendor does not document. */
    hideUnverified() {
      const unverified = /^public-ipv4$|subnet-id$|^tags\/.*\//;
      for (const path of Object.keys(pathsOf(vm)).filter((key) => unverified.test(key))) {
        metadata.overrides[path] = { status: 404 };
      }
      metadata.overrides.tags = Object.keys(tagsOf(vm))
        .filter((key) => !key.includes("/"))
        .join("\n");
    },
    stop() {
      server.closeAllConnections();
      server.close();
    },
  };
  return metadata;
}
