// Keeps the sign-in's path, which sign_in.py explains, in this origin's storage and out of the address bar.
const given = location.pathname.match(/^\/~[0-9a-f]{32}(?=\/)/)?.[0] ?? "";
// This is the method of the request, if it was refused. A page that says that a form was not saved must stay in sight.
const refused = document.currentScript.dataset.refused;
const signInPath = refused ? "" : given;

function plainAddress() {
  return location.pathname.replace(given, "") + location.search + location.hash;
}

// The request that leaves this page names it as its referrer, and Back returns to it, so both need the path.
function showAddress(path) {
  history.replaceState(history.state, "", location.origin + path + plainAddress());
}

if (signInPath) {
  localStorage.signInPath = signInPath;
  addEventListener("click", (event) => event.target.closest("a[href^='/']") && showAddress(signInPath), true);
  addEventListener("submit", () => showAddress(signInPath), true);
  addEventListener("submit", (event) => event.target.id === "sign-out" && sessionStorage.clear());
  addEventListener("pageshow", () => showAddress(""));
  addEventListener("DOMContentLoaded", () => (document.querySelector("#sign-out").hidden = false));
} else if (refused && localStorage.signInPath === given) {
  localStorage.removeItem("signInPath");
} else if (refused && localStorage.signInPath && !location.search.includes("token=") && refused === "GET") {
  document.documentElement.hidden = true;
  location.replace(localStorage.signInPath + plainAddress());
}
if (given) showAddress("");
