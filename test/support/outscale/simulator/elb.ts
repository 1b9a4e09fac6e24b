// The ELB-compatible API: form-encoded requests and XML replies.
import { Refusal, type Account } from "./account.ts";

const ATTRIBUTE =
  /^LoadBalancerAttributes\.(AccessLog\.(Enabled|EmitInterval|S3BucketName|S3BucketPrefix)|ConnectionDraining\.(Enabled|Timeout)|ConnectionSettings\.IdleTimeout)$/;

const ENTITIES = { "<": "&lt;", ">": "&gt;", "&": "&amp;" };

export function toXml(value): string {
  if (Array.isArray(value)) return value.map((item) => `<member>${toXml(item)}</member>`).join("");
  if (typeof value !== "object") return String(value).replace(/[<>&]/g, (char) => ENTITIES[char]);
  const fields = Object.entries(value).filter(([, field]) => field !== undefined);
  return fields.map(([name, field]) => `<${name}>${toXml(field)}</${name}>`).join("");
}

const members = (form, list) =>
  Object.keys(form).flatMap((key) => (key.startsWith(`${list}.member.`) ? [form[key]] : []));

function check(condition, code, text) {
  if (!condition) throw new Refusal(400, code, text);
}

export function elbActions(account: Account) {
  function extrasOf({ LoadBalancerName: name }) {
    check(account.balancer(name), "LoadBalancerNotFound", `There is no load balancer ${name}.`);
    return account.extras[name];
  }

  return {
    DescribeLoadBalancers(form) {
      const names = members(form, "LoadBalancerNames");
      const shown = names.length ? names : account.balancers.map(({ LoadBalancerName }) => LoadBalancerName);
      return {
        LoadBalancerDescriptions: shown.map((LoadBalancerName) => ({
          LoadBalancerName,
          BackendServerDescriptions: Object.entries(extrasOf({ LoadBalancerName }).backendPolicies).map(
            ([InstancePort, PolicyNames]) => ({ InstancePort, PolicyNames }),
          ),
        })),
      };
    },

    CreateLoadBalancerPolicy(form) {
      const { policies } = extrasOf(form);
      const attribute = ["Name", "Value"].map((part) => form[`PolicyAttributes.member.1.Attribute${part}`]);
      check(form.PolicyTypeName === "ProxyProtocolPolicyType", "PolicyTypeNotFound", "Unknown policy type.");
      check(attribute.join("=") === "ProxyProtocol=true", "ValidationError", "Bad policy attribute.");
      check(!policies.includes(form.PolicyName), "DuplicatePolicyName", "The policy already exists.");
      policies.push(form.PolicyName);
      return {};
    },

    SetLoadBalancerPoliciesForBackendServer(form) {
      const { policies, backendPolicies } = extrasOf(form);
      const names = members(form, "PolicyNames");
      check(names.length > 0 || form.PolicyNames === "", "ValidationError", "PolicyNames is required.");
      const { Listeners } = account.balancer(form.LoadBalancerName);
      const listens = Listeners.some(({ BackendPort }) => String(BackendPort) === form.InstancePort);
      check(listens, "InvalidConfigurationRequest", `No listener forwards to port ${form.InstancePort}.`);
      for (const name of names) check(policies.includes(name), "PolicyNotFound", `No policy ${name}.`);
      if (names.length > 0) backendPolicies[form.InstancePort] = names;
      else delete backendPolicies[form.InstancePort];
      return {};
    },

    DescribeLoadBalancerAttributes: (form) => ({ LoadBalancerAttributes: extrasOf(form).attributes }),

    ModifyLoadBalancerAttributes({ LoadBalancerName, ...fields }) {
      const { attributes } = extrasOf({ LoadBalancerName });
      const changes = {};
      for (const [key, value] of Object.entries(fields)) {
        check(ATTRIBUTE.test(key), "ValidationError", `Unknown parameter ${key}.`);
        const [, section, name] = key.split(".");
        (changes[section] ??= {})[name] = value;
      }
      const log = changes.AccessLog;
      check(log?.Enabled !== "true" || log.S3BucketName, "InvalidConfigurationRequest", "No bucket.");
      for (const [section, change] of Object.entries(changes)) Object.assign(attributes[section], change);
      return {};
    },
  };
}
