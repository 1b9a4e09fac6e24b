// What it takes to reach an API server, whether a kubeconfig or a pod says so.

export interface KubeLocation {
  readonly kubeconfig?: string;
  /** In place of the kubeconfig's current-context. */
  readonly context?: string;
  /** Overrides the server's URL. */
  readonly master?: string;
  /** With no `kubeconfig`, look where kubectl does: KUBECONFIG, then ~/.kube/config. */
  readonly searchHome?: boolean;
}

export interface Access {
  /** Where the settings came from, for messages. */
  readonly origin: string;
  readonly cluster: Cluster;
  readonly account: Account;
  /** The context's. */
  readonly namespace?: string;
}

export interface PemSource {
  /** In base64. It wins over the file. */
  readonly data?: string;
  readonly file?: string;
}

export interface Cluster {
  readonly server: string;
  readonly ca?: PemSource;
  readonly skipVerify?: boolean;
  readonly serverName?: string;
  readonly proxyUrl?: string;
  /** No proxy variable applies. */
  readonly direct?: boolean;
  /** What the kubeconfig holds for credential plugins. */
  readonly pluginConfig?: unknown;
}

export interface Account {
  readonly token?: string;
  readonly tokenFile?: string;
  readonly username?: string;
  readonly password?: string;
  readonly cert?: PemSource;
  readonly key?: PemSource;
  readonly plugin?: Plugin;
  readonly impersonates?: {
    readonly user?: string;
    readonly uid?: string;
    readonly groups: readonly string[];
    readonly extra: Readonly<Record<string, readonly string[]>>;
  };
}

export interface Plugin {
  readonly command: string;
  readonly args: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly apiVersion?: string;
  readonly installHint?: string;
  readonly interactiveMode?: string;
  readonly provideClusterInfo: boolean;
}

export interface Credentials {
  readonly authorization?: string;
  readonly ca?: string;
  readonly cert?: string;
  readonly key?: string;
}

export interface CredentialSource {
  current(signal: AbortSignal): Promise<Credentials>;
  /** Forgets what the API server has just refused. */
  expire(refused: Credentials): void;
}
