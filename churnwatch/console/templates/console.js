// The pages work without this. It keeps unsaved work from one page to the next, and shortens the keyboard's way.
const form = document.querySelector("form.work");
const all = document.querySelector("#tick-all");
const everyone = document.querySelector("[name=everyone]");
const boxes = [...form.querySelectorAll("[type=checkbox][name=id]")];
const savedAction = document.querySelector(".saved")?.dataset.action ?? "";
const TYPED = ["action", "campaign", "days", "owner", "reason", "note"];
let lastBox = boxes[0];

// A draft is what has been ticked and typed in this tab. All the lists share one, and each customer's page has its own.
const draftKey = `draft:${form.dataset.customer ?? ""}`;
const { sent, ...kept } = JSON.parse(sessionStorage.getItem(draftKey)) ?? {};
// A draft is used up only by the confirmation of a new action, and not by a question, an error or an undo.
const isUsed = sent && savedAction && savedAction !== sent.afterAction;
const typed = (!isUsed && kept.typed) || {};
const ticked = new Set(isUsed ? [] : kept.ticked);

function keepDraft(sent) {
  sessionStorage.setItem(draftKey, JSON.stringify({ typed, ticked: [...ticked], sent }));
}

// The customers whom a box ticks: its own, this page's, or those of every page.
function idsOf(box) {
  if (box === everyone) return JSON.parse(box.value);
  return (box === all ? boxes : [box]).map((each) => each.value);
}

function showTicks() {
  for (const box of form.querySelectorAll("[type=checkbox]")) {
    const ids = idsOf(box);
    box.checked = ids.length > 0 && ids.every((id) => ticked.has(id));
  }
  const elsewhere = ticked.size - boxes.filter((box) => box.checked).length;
  form.classList.toggle("has-ticks", ticked.size > 0);
  form.querySelector("#save").textContent = `Save for ${ticked.size.toLocaleString("en")}`;
  form.querySelector("#elsewhere").textContent = elsewhere ? `${elsewhere.toLocaleString("en")} not on this page` : "";
}

function keyOnRow(key, box) {
  lastBox = box;
  if (key === "Enter") {
    if (!box.checked) box.click();
    form.querySelector("[name=action]:checked").focus();
  } else if (key === "ArrowDown" || key === "ArrowUp") {
    boxes[boxes.indexOf(box) + (key === "ArrowDown" ? 1 : -1)]?.focus();
  } else {
    return false;
  }
  return true;
}

// Enter goes to the next field, and saves only from the last one.
function keyOnField(key, field) {
  const fields = [...field.parentElement.closest(".fields").querySelectorAll(":scope > label > *")];
  const shown = fields.filter((each) => each.offsetWidth);
  const next = key === "Enter" ? shown[shown.indexOf(field) + 1] : key === "Escape" && lastBox;
  if (next) next.focus();
  return Boolean(next);
}

form.addEventListener("keydown", (event) => {
  if (event.isComposing || !event.target.matches("input, select")) return;
  const onKey = event.target.type === "checkbox" ? keyOnRow : keyOnField;
  if (onKey(event.key, event.target)) event.preventDefault();
});

form.addEventListener("input", ({ target }) => {
  if (target.type === "checkbox") {
    idsOf(target).forEach((id) => (target.checked ? ticked.add(id) : ticked.delete(id)));
    lastBox = boxes.includes(target) ? target : lastBox;
    showTicks();
  } else if (TYPED.includes(target.name)) {
    typed[target.name] = target.value;
  }
  keepDraft();
});

// The page that follows a save or an undo opens at the place where this one was left.
document.addEventListener("submit", ({ target }) => {
  if (target.method === "post" && target.closest("main")) keepDraft({ afterAction: savedAction, scrollY, row: boxes.indexOf(lastBox) });
});

// A page that the browser kept in memory has an old list, and a form that may have been saved already.
window.addEventListener("pageshow", (event) => event.persisted && location.reload());

for (const [name, value] of Object.entries(typed)) form.elements[name].value = value;
if (form.dataset.customer === undefined) {
  form.querySelectorAll("[data-needs-script]").forEach((each) => (each.hidden = false));
  form.addEventListener("formdata", (event) => event.formData.set("everyone", JSON.stringify([...ticked])));
  form.querySelector("#untick").addEventListener("click", () => {
    ticked.clear();
    showTicks();
    keepDraft();
  });
  showTicks();
}
keepDraft();
if (sent) {
  scrollTo(0, sent.scrollY);
  lastBox = boxes[sent.row] ?? lastBox;
  lastBox?.focus({ preventScroll: true });
}

// A notice stays open once it is tapped. If it closed again, the page would move under the next tap.
addEventListener("focusin", (event) => event.target.closest?.(".notice")?.classList.add("opened"));
