import { CLIENT_ID, CLIENT_SECRET, type Azure } from "./simulator/index.ts";

/** The text of an `az` that is signed in to the simulated Azure, and can only get a token. */
export const azScript = (azure: Azure) => `#!${process.execPath}
const after = (flag) => process.argv[process.argv.indexOf(flag) + 1];
const form = { client_id: "${CLIENT_ID}", client_secret: "${CLIENT_SECRET}", scope: after("--resource") };
fetch("${azure.url}/" + after("--tenant") + "/oauth2/v2.0/token", { method: "POST", body: new URLSearchParams(form) })
  .then((reply) => reply.json())
  .then((token) => console.log(JSON.stringify({ accessToken: token.access_token, expires_on: 4e9 })));`;
