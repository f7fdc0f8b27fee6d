"use strict";
// Whatever the server sends becomes text nodes, never markup. Documents are not parsed either,
// since that would round their numbers.

const PAGE = 100, PLOT_SECONDS = 60, LONGEST_SHOWN = 4000;
const $ = (id) => document.getElementById(id);
const grouped = (number) => Math.round(number).toLocaleString("en");
const escapePath = (path) => path.split("/").map(encodeURIComponent).join("/");
const lines = (text) => text.split("\n").filter(Boolean);

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function row(...texts) {
  const cut = (text) => (text.length > LONGEST_SHOWN ? text.slice(0, LONGEST_SHOWN) + " …" : text);
  return element("tr", {}, ...texts.map((text) => element("td", {}, cut(String(text)))));
}

// ---- Talking to the server ----

// Ends the calls and timers of a view when another is shown.
let visit = new AbortController();

async function call(method, path, body, signal = visit.signal) {
  const headers = { Authorization: "Bearer " + (sessionStorage.token ?? "") };
  const reply = await fetch(path, { method, headers, body, signal });
  if (reply.ok) return reply;
  if (reply.status === 401) showOnly("sign-in");
  throw new Error((await reply.json()).error);
}

const getJson = async (path) => (await call("GET", path)).json();

function complain(error) {
  if (error?.name === "AbortError") return;
  $("problem").hidden = !error;
  $("problem").textContent = error?.message ?? "";
}

function handler(action) {
  return (event) => {
    event?.preventDefault();
    complain(null);
    action(event).catch(complain);
  };
}

async function eachSecond(refresh) {
  const { signal } = visit;
  for (let failed = false; !signal.aborted && $("sign-in").hidden; ) {
    await refresh().then(
      () => { if (failed) complain(null); failed = false; },
      (error) => { complain(error); failed = true; },
    );
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

// Replacing what has not changed would take the focus and the selection away.
function update(holder, children) {
  const same = children.length === holder.children.length &&
    children.every((child, i) => child.isEqualNode(holder.children[i]));
  if (!same) holder.replaceChildren(...children);
}

function fillList(id, view, chosen, items, whenEmpty) {
  const links = items.map(([name, note]) =>
    element("a", { href: `#${view}/${encodeURIComponent(name)}`, ariaCurrent: String(name === chosen) },
      name, element("span", { className: "quiet" }, note)));
  update($(id), links.length ? links : [element("p", { className: "quiet" }, whenEmpty)]);
}

async function fillSuggestions() {
  const options = (values) => values.map((value) => element("option", { value }));
  update($("stream-names"), options((await getJson("/stream/")).map((stream) => stream.name)));
  update($("script-paths"), options((await getJson("/script/")).map((script) => script.path)));
}

// ---- Services ----

const histories = new Map();

function notedRates(service) {
  const now = performance.now() / 1000;
  const past = histories.get(service.id) ?? { at: now, read: service.read, rates: [] };
  histories.set(service.id, past);
  if (now - past.at > 0.5) {
    const rate = Math.max(service.read - past.read, 0) / (now - past.at);
    Object.assign(past, { at: now, read: service.read, rates: [...past.rates, rate].slice(-PLOT_SECONDS) });
  }
  return past.rates;
}

function plot(rates) {
  const [svg, line] = ["svg", "polyline"].map((name) => document.createElementNS("http://www.w3.org/2000/svg", name));
  const most = Math.max(...rates, 1);
  svg.setAttribute("viewBox", "0 -1 100 22");
  svg.setAttribute("preserveAspectRatio", "none");
  const x = (i) => (100 * i) / Math.max(rates.length - 1, 1);
  line.setAttribute("points", rates.map((rate, i) => `${x(i)},${20 - (20 * rate) / most}`).join(" "));
  svg.append(line);
  return svg;
}

const WARNINGS = { reset: "Empty the output and the state of", delete: "Delete" };

function commandButton(id, command) {
  const onclick = handler(async () => {
    if (WARNINGS[command] && !confirm(`${WARNINGS[command]} ${id}?`)) return;
    const path = "/service/" + encodeURIComponent(id);
    await (command === "delete" ? call("DELETE", path) : call("POST", `${path}/${command}`));
    await refreshServices();
  });
  return element("button", { onclick, value: command }, command[0].toUpperCase() + command.slice(1));
}

function serviceCells(service) {
  const rates = notedRates(service);
  const bare = (address) => address?.replace(/\/\/[^/]*@/, "//").replace(/\?.*/, "");
  const flow = [service.input_stream, service.output_stream].filter(Boolean).map(bare).join(" → ");
  const kind = [service.service, service.script ?? service.type].join(" ");
  const commands = [service.state === "RUNNING" ? "stop" : "start", "restart", "reset",
    service.disabled ? "enable" : "disable", "delete"];
  return [
    element("td", {}, element("b", {}, service.id), element("div", { className: "quiet" }, flow ? `${kind}: ${flow}` : kind)),
    element("td", {},
      element("span", { className: "state " + service.state }, service.state + (service.disabled ? ", disabled" : "")),
      element("div", { className: "error" }, service.error ?? service.obstacle ?? "")),
    element("td", { className: "number" }, grouped(service.read)),
    element("td", { className: "number" }, service.lag == null ? "" : grouped(service.lag)),
    element("td", {}, plot(rates)),
    element("td", { className: "number" }, grouped(rates.at(-1) ?? 0) + "/s"),
    element("td", { className: "buttons" }, ...commands.map((command) => commandButton(service.id, command))),
  ];
}

async function refreshServices() {
  const services = await getJson("/service/");
  const body = $("service-rows");
  if (services.map((service) => service.id).join() !== [...body.rows].map((tr) => tr.dataset.id).join()) {
    body.replaceChildren(...services.map(() => element("tr", {})));
  }
  services.forEach((service, i) => {
    const tr = body.rows[i];
    tr.dataset.id = service.id;
    serviceCells(service).forEach((cell, j) => {
      if (!tr.cells[j]) tr.append(cell);
      else if (!cell.isEqualNode(tr.cells[j])) tr.cells[j].replaceWith(cell);
    });
  });
  $("no-services").hidden = services.length > 0;
}

function showFieldsOfKind() {
  for (const label of $("service-form").querySelectorAll("[data-for]")) {
    label.hidden = label.control.disabled = !$("service-form").kind.value.match(label.dataset.for);
  }
}

$("service-form").kind.onchange = showFieldsOfKind;
$("service-form").onsubmit = handler(async ({ target: form }) => {
  const { kind, ...fields } = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const [service, type] = kind.split(" ");
  await call("POST", "/service/", JSON.stringify({ ...fields, service, type }));
  form.reset();
  showFieldsOfKind();
  await refreshServices();
});

async function showServices() {
  showFieldsOfKind();
  await Promise.all([fillSuggestions(), eachSecond(refreshServices)]);
}

// ---- Streams ----

let reading = new AbortController();

// Shows a page from `from`, by default the last. While tailing it goes on, and keeps the newest.
async function showDocuments(name, from) {
  reading.abort();
  reading = new AbortController();
  const signal = AbortSignal.any([reading.signal, visit.signal]);
  const path = "/stream/" + encodeURIComponent(name);
  const { first, count } = await getJson(path);
  let next = Math.max(from ?? count - PAGE, first);
  $("range-form").from.value = next;
  $("documents").replaceChildren();
  for (let wait = 0; wait === 0 || $("tail").checked; wait = 20) {
    const reply = await call("GET", `${path}/${next}-${next + PAGE - 1}?format=lines&wait=${wait}`, null, signal);
    const documents = lines(await reply.text());
    $("documents").append(...documents.map((text) => row(next++, text)));
    while ($("documents").rows.length > PAGE) $("documents").firstChild.remove();
    if (from === undefined) $("documents-box").scrollTop = $("documents-box").scrollHeight;
    if (wait && documents.length === PAGE) next = Math.max(next, (await getJson(path)).count - PAGE);
  }
}

async function showStreams(name) {
  const size = (bytes) => (bytes < 1e6 ? grouped(bytes / 1e3) + " kB" : grouped(bytes / 1e6) + " MB");
  $("stream-title").textContent = name ?? "Choose a stream";
  $("documents").replaceChildren();
  $("range-form").onsubmit = handler(async ({ target: form }) => {
    $("tail").checked = false;
    if (name) await showDocuments(name, Number(form.from.value));
  });
  $("tail").onchange = () => (name && $("tail").checked ? showDocuments(name).catch(complain) : reading.abort());
  await Promise.all([name && showDocuments(name), eachSecond(async () => {
    const items = (await getJson("/stream/")).map((s) => [s.name, `${grouped(s.count - s.first)} documents, ${size(s.size)}`]);
    fillList("stream-list", "streams", name, items, "There are no streams yet. POST a document to /stream/NAME.");
  })]);
}

// ---- Aggregates ----

async function showAggregates(id) {
  const services = (await getJson("/service/")).filter((service) => service.service === "aggregate");
  const items = services.map((service) => [service.id, service.partition ? "by " + service.partition : "in all"]);
  fillList("aggregate-list", "aggregates", id, items, "There are no aggregate services yet.");
  $("aggregate-title").textContent = id ?? "Choose an aggregate";
  $("keys").replaceChildren();
  $("key-form").reset();
  const base = "/aggregates/" + encodeURIComponent(id);
  let key = "", page = base + "?format=lines", nextPage;

  // Each line is ["KEY",AGGREGATE].
  function rowOfLine(line) {
    const [, quoted, aggregate] = line.match(/^\[("(?:[^"\\]|\\.)*"|null),(.*)\]$/s);
    return row(JSON.parse(quoted) ?? "", aggregate);
  }

  async function refresh() {
    if (!id) return;
    const reply = await call("GET", key ? `${base}/${encodeURIComponent(key)}` : page);
    const text = await reply.text();
    update($("keys"), key ? [row(key, text.trim())] : lines(text).map(rowOfLine));
    nextPage = reply.headers.get("Link")?.match(/<(.*)>/)[1];
    $("more-keys").hidden = !nextPage;
  }

  $("key-form").onsubmit = handler(async ({ target: form }) => {
    [key, page] = [form.key.value, base + "?format=lines"];
    $("keys").replaceChildren();
    await refresh();
  });
  $("more-keys").onclick = handler(async () => {
    page = nextPage;
    await refresh();
  });
  await eachSecond(refresh);
}

// ---- Scripts ----

const editor = $("script-form");
const scriptUrl = () => "/script/" + escapePath(editor.path.value);

async function listScripts() {
  const items = (await getJson("/script/")).map((script) => [script.path, grouped(script.size) + " bytes"]);
  fillList("script-list", "scripts", editor.path.value, items, "There are no scripts yet.");
}

editor.oninput = () => ($("saved").textContent = "");
editor.onsubmit = handler(async () => {
  const query = new URLSearchParams(editor.partition.value ? { partition: editor.partition.value } : {});
  $("trial").replaceChildren();
  const results = await (await call("POST", `/try/${encodeURIComponent(editor.stream.value)}?${query}`, editor.source.value)).json();
  $("trial").append(...results.map((result) => {
    const tr = row(result.location, result.input, result.error ?? result.output ?? "dropped");
    tr.lastChild.className = result.error ? "error" : result.output ? "" : "quiet";
    return tr;
  }));
});
$("save").onclick = handler(async () => {
  await call("POST", scriptUrl(), editor.source.value);
  $("saved").textContent = "Saved. Restart a service to have it run this.";
  await listScripts();
});
$("delete-script").onclick = handler(async () => {
  if (!confirm(`Delete ${editor.path.value}?`)) return;
  await call("DELETE", scriptUrl());
  await listScripts();
});

async function showScripts(path) {
  if (path) {
    editor.path.value = path;
    editor.source.value = await (await call("GET", scriptUrl())).text();
    $("trial").replaceChildren();
  }
  await Promise.all([listScripts(), fillSuggestions()]);
}

// ---- Views ----

const VIEWS = new Map(Object.entries({
  services: showServices, streams: showStreams, aggregates: showAggregates, scripts: showScripts,
}));

function showOnly(view) {
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = String(link.hash === "#" + view);
}

// A link's token comes after the #, which browsers do not send, and is taken out of the history.
async function navigate() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.token = decodeURIComponent(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#services");
  }
  const [wanted, name] = location.hash.slice(1).split("/").map(decodeURIComponent);
  const view = VIEWS.has(wanted) ? wanted : "services";
  visit.abort();
  visit = new AbortController();
  showOnly(sessionStorage.token ? view : "sign-in");
  if (sessionStorage.token) await VIEWS.get(view)(name);
}

$("sign-in-form").onsubmit = handler(async ({ target: form }) => {
  sessionStorage.token = form.token.value.trim();
  await navigate();
});
addEventListener("hashchange", handler(navigate));
handler(navigate)();
