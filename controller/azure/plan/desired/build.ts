// Works out each Service's model, oldest first, so that the earlier Service wins whatever two of them want.
import { waitError, BlockedError, attempt, heldError, type PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { withLastGood, standingFrontends, withStandingAddress, mayExpose } from "./last-good.ts";
import type { ServiceModel, Desired } from "./service.ts";
import { survey } from "./survey.ts";
import { Reservations } from "./reservations.ts";
import { requireFreshReads } from "./fresh-reads.ts";
import { planRules } from "./rules.ts";
import { place } from "./placement.ts";
import { internalFrontends, publicFrontends } from "./frontends.ts";

export function buildModels(builder: PlanBuilder, network: Network): ServiceModel[] {
  const reservations = new Reservations(builder, network);
  const { indexes } = network;
  return builder.cluster.services.map((service) => {
    const { model: found, groups } = survey(builder, network, service, indexes);
    const model = { ...found, settings: withLastGood(builder, network, found) };
    const releasing = service.spec.intent === "release";
    const { value, blocker } = builder.attempt(service.uid, (): ServiceModel => {
      if (!releasing && !service.hasFinalizer) throw waitError("the finalizer to be added");
      // The reads are asked for first, so that they run beside an earlier write.
      requireFreshReads(builder, network, model, groups);
      if (builder.history.hasOlderWrite(service.uid)) throw waitError("an earlier change to finish");
      return releasing ? { ...model, mode: "release" } : aim(builder, network, model, reservations);
    });
    return value ?? { ...model, blocker };
  });
}

/** What the Service should have. If it cannot have the address or a port that it asks for, it keeps what it has. */
function aim(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  reservations: Reservations,
): ServiceModel {
  const { settings, uid } = model;
  const { held, holds } = settings;
  if (!network.securityGroup) {
    builder.recheck(network.scopes.securityGroup);
    const message = `Security group ${builder.ids.securityGroup} does not exist. Create it, or correct securityGroupName and securityGroupResourceGroup.`;
    throw new BlockedError({ state: "failed", message });
  }
  const complete = (
    chosen: ServiceModel,
    { loadBalancer, frontends }: Pick<Desired, "loadBalancer" | "frontends">,
  ): ServiceModel => {
    const desired = { loadBalancer, frontends, ...planRules(builder, chosen, loadBalancer, frontends) };
    reservations.book(chosen, desired);
    return { ...chosen, mode: "ensure", desired };
  };
  const mayMove = !mayExpose(settings) && settings.ports.length > 0;
  const standing = () => standingFrontends(network, model);
  const asked =
    mayMove && !(held.address && standing())
      ? attempt(() => complete(model, chooseFrontends(builder, network, model, reservations)))
      : undefined;
  if (asked?.value) return asked.value;

  const kept = asked?.blocker.state === "waiting" ? undefined : standing();
  if (!kept) throw new BlockedError(asked?.blocker ?? { state: "held", message: holds.join(" ") });
  const keeping = { ...model, settings: withStandingAddress(model, kept) };
  const result = complete({ ...keeping, settings: reservations.withoutClashes(keeping, kept) }, kept);
  if (asked) builder.hold(uid, asked.blocker.message);
  return result;
}

function chooseFrontends(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  reservations: Reservations,
) {
  const loadBalancer = place(builder, network, model, reservations);
  if (loadBalancer.basic) {
    throw heldError(
      `Load balancer ${loadBalancer.name} has the Basic SKU, which Azure has retired, and is left as it is. Upgrade it to Standard.`,
    );
  }
  const context = { builder, network, model, loadBalancer, reservations };
  return {
    loadBalancer,
    frontends: model.settings.internal ? internalFrontends(context) : publicFrontends(context),
  };
}
