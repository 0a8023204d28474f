import { listen } from "./api.js";
import * as calls from "./calls.js";
import { $, el, fill } from "./dom.js";
import * as inbox from "./inbox.js";
import * as tools from "./tools.js";

const sections = { inbox, tools, calls };
let shown, versions = {};

function route() {
  shown = Object.keys(sections).find((name) => location.hash === `#${name}`) ?? "inbox";
  for (const name in sections) {
    $(`#${name}`).hidden = name !== shown;
    $(`nav [href="#${name}"]`).ariaCurrent = name === shown ? "page" : null;
  }
  sections[shown].refresh?.();
}

function connection(trouble) {
  $("#link").className = `state ${trouble ? "bad" : "good"}`;
  fill($("#link"), trouble ? "Offline" : "Live");
  fill($("#offline"), trouble);
}

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select") || $("dialog")) return;
  event.preventDefault();
  $(`#${shown} [type=search]`).focus();
});
route();
listen((event) => {
  if (event.hello) fill($("#who"), el("b", {}, event.hello.namespace), ` as ${event.hello.user}`);
  connection();
  inbox.receive(event);
  if (sections[shown].sources?.some((name) => event.versions[name] !== versions[name])) sections[shown].refresh();
  versions = event.versions;
}, connection);
