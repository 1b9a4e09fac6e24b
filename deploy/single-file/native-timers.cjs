// Stands in for undici's timers in the executables. Those tick twice a second for as long as a watch is open, which
// would be most of an idle agent's CPU time.
const start = (callback, delay, argument) => setTimeout(callback, delay, argument).unref();

module.exports = { setTimeout, clearTimeout, setFastTimeout: start, clearFastTimeout: clearTimeout };
