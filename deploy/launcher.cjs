#!/usr/bin/env node
// The start of every command in dist/. Any Node can parse it. The build fills in SETTINGS.
/* global SETTINGS */
var settings = SETTINGS;

var running = process.versions.node.split(".").map(Number);
var oldest = settings.oldestNode;
if (running[0] < oldest[0] || (running[0] === oldest[0] && running[1] < oldest[1])) {
  var needed = settings.command + " needs Node " + oldest.join(".") + " or later";
  console.error(needed + ", and this is Node " + process.versions.node + ".");
  process.exit(1);
}

// Node's own modules come first: their precompiled code is void once a flag has changed.
require("node:http");
require("node:tls");
require("node:v8").setFlagsFromString(settings.v8Flags);
require(settings.entry);
