// Keeps a Node.js program that has no setting for its address from listening on every interface.
const server = require("node:http").Server.prototype;
const listen = server.listen;
server.listen = function (port, ready) {
  return listen.call(this, port, "127.0.0.1", ready);
};
