# A Prometheus rule file. It names no job, so it works with any scrape config.
groups:
  - name: cloud-provider
    rules:
      - alert: CloudControllerHasNoLeader
        expr: absent(leader_election_master_status{name="cloud-controller-manager"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No controller is leading, so load balancers and routes are not kept up.
      - alert: CloudSignInFailing
        expr: increase(cloudprovider_sign_in_failures_total[10m]) > 0
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The credentials are refused or no token can be had. A secret may have expired.
      - alert: CloudNotRead
        # Only the leader counts: a standby reads nothing, and a shadow's reads must not hide this.
        expr: time() - cloudprovider_last_successful_read_timestamp_seconds > 900 and ignoring (name) leader_election_master_status == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The cloud has answered no read for 15 minutes.
      - alert: CloudConfigRefused
        expr: cloudprovider_config_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The controller runs on an earlier config, and a restart would fail. See its log.

      - alert: AzureIsThrottling
        expr: sum without (resource_group, resource, method) (rate(arm_request_throttle_counter_total[10m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Azure throttles this identity. Something else may be using it too.
      - alert: AzureDeniesAccess
        expr: sum without (resource_group, resource, method) (rate(arm_request_errors_counter_total{status_code="403"}[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The identity lacks a permission. Run doctor.
      - alert: OutscaleIsThrottling
        expr: sum without (request) (rate(cloudprovider_osc_api_request_duration_seconds_count{result="throttled"}[10m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: OUTSCALE throttles this account. Lower --oapi-rate-limit, or find what else uses it.

      - alert: ServicePathBroken
        expr: cloudprovider_services_with_broken_path > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Traffic cannot reach a Service. Its LoadBalancerPath condition names the broken link.
      - alert: ServiceWithoutBackends
        expr: cloudprovider_services_without_backends > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: A load balancer has no node to send traffic to.
      - alert: ServiceStuck
        expr: cloudprovider_service_oldest_wait_seconds > 900
        labels: { severity: warning }
        annotations:
          summary: A Service has waited for 15 minutes. Its LoadBalancerReady condition says for what.
      - alert: ServiceHeld
        expr: cloudprovider_services{state="held"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A Service's own settings stop it. Its Warning Event says which.
      - alert: ServiceFailing
        expr: cloudprovider_services{state="failed"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The cloud keeps refusing a Service. Run explain on it.
      - alert: AddressesAreSlow
        expr: histogram_quantile(0.9, rate(cloudprovider_service_time_to_address_seconds_bucket[30m])) > 120
        for: 15m
        labels: { severity: info }
        annotations:
          summary: New Services wait over two minutes for an address.
      - alert: CloudKeepsDrifting
        expr: increase(cloudprovider_service_drift_repairs_total[15m]) > 0
        for: 45m
        labels: { severity: warning }
        annotations:
          summary: Something else keeps changing a Service's cloud resources, and the controller keeps changing them back.
      - alert: CloudResourcesLeaked
        expr: cloudprovider_leaked_resources > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: Cloud resources are named for a Service that does not exist. doctor lists them.

      - alert: NodeAgentNotReady
        expr: cloud_provider_agent_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An agent cannot initialise or update its Node. The Node's Warning Event says why.
      - alert: NodeNotInitialised
        # From the controller, because an agent that never starts, or whose Node has no address, is not scraped.
        expr: cloudprovider_node_oldest_uninitialised_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A Node still has the uninitialized taint, so it takes no pods. Run doctor.
      - alert: NodeWithoutRoute
        expr: route_controller_unroutable_nodes > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Pods on a Node cannot be reached. Its Warning Event says why.
      - alert: PodRangesRunningOut
        expr: node_ipam_controller_cidrset_usage_cidrs > 0.9
        labels: { severity: warning }
        annotations:
          summary: Few pod ranges are left for new Nodes.
