/** In Prometheus' text format. A client library would cost every node more memory than these are worth. */
export function renderMetrics(ready: boolean): string {
  const { user, system } = process.cpuUsage();
  const metrics = [
    ["cloud_provider_agent_ready", "gauge", "1 when /readyz passes.", Number(ready)],
    ["process_cpu_seconds_total", "counter", "User and system CPU time.", (user + system) / 1e6],
    ["process_resident_memory_bytes", "gauge", "Resident memory.", process.memoryUsage.rss()],
    ["process_start_time_seconds", "gauge", "Start time since the epoch.", performance.timeOrigin / 1000],
  ] as const;
  return metrics
    .map(([name, type, help, value]) => `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n${name} ${value}\n`)
    .join("");
}
