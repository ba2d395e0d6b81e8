// Fetches the page again and changes only what differs, so that scrolling, focus and selection stay.
const PERIOD_MS = 2000;
const DEADLINE_MS = 10000;

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.attributes) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  // Whether a <details> is open is the reader's choice.
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...shown.children]) {
    if (child.id && !ids.has(child.id)) child.remove();
  }
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    while (next && !next.attributes && child.attributes) next = drop(next);
    if (next && next.nodeName === child.nodeName && next.id === child.id) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
  while (next) next = drop(next);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

async function load() {
  // Spelled out, because `fetch` refuses an address that has a password in it.
  const address = location.origin + location.pathname + location.search;
  const answer = await fetch(address, { signal: AbortSignal.timeout(DEADLINE_MS) }).catch(() => null);
  if (!answer) return "The service does not answer.";
  if (!answer.ok) return `The service answers with status ${answer.status}.`;
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  document.title = fresh.title;
  patch(document.querySelector("main"), fresh.querySelector("main"));
  return "";
}

async function refresh() {
  if (!document.hidden) {
    const trouble = await load().catch(() => "The service's answer cannot be read.");
    const notice = document.getElementById("gone");
    const text = trouble && `${trouble} This is how things stood at ${document.getElementById("now").textContent}.`;
    if (notice.textContent !== text) notice.textContent = text;
    notice.hidden = !trouble;
    // The next page that loads puts it back.
    if (trouble) Object.assign(document.getElementById("live"), { textContent: "out of date", className: "badge bad" });
  }
  setTimeout(refresh, PERIOD_MS);
}

setTimeout(refresh, PERIOD_MS);
