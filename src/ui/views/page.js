// Refreshes a view whose range ends now. Everything else works without a script.

const REFRESH_INTERVAL_MS = 5000;

const isInUse = () =>
  document.hidden ||
  document.querySelector("details[open], a:focus-visible") ||
  !getSelection().isCollapsed;

async function refresh() {
  try {
    if (isInUse()) return;
    const response = await fetch(location.origin + location.pathname + location.search);
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!isInUse()) document.body.replaceWith(fresh.body);
  } catch {
    document.body.classList.add("offline");
  } finally {
    setTimeout(refresh, REFRESH_INTERVAL_MS);
  }
}

if (document.querySelector(".live")) setTimeout(refresh, REFRESH_INTERVAL_MS);

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(event.target)) menu.open = false;
  }
});
