// Preloaded into Node servers that would listen on every interface, so that they listen on loopback alone.
const { Server } = require("node:net");
const listen = Server.prototype._listen2;
Server.prototype._listen2 = function (address, port, addressType, ...rest) {
  const isPipe = port === -1 && addressType === -1;
  return isPipe ? listen.call(this, address, port, addressType, ...rest) : listen.call(this, "127.0.0.1", port, 4, ...rest);
};
