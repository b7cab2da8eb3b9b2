// The pages work without this. It keeps ticks with their customers, and shortens the keyboard's way.
const form = document.querySelector("form.work");
const all = document.querySelector("#tick-all");
const boxes = [...form.querySelectorAll("[type=checkbox][name=id]")];
const everyone = form.elements.everyone;
let lastBox = boxes[0];

function update(event) {
  if (event && (event.target === all || event.target === everyone)) {
    boxes.forEach((box) => (box.checked = event.target.checked));
  }
  const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
  all.checked = ticked.length > 0 && ticked.length === boxes.length;
  if (everyone && ticked.length < boxes.length) everyone.checked = false;
  const count = everyone?.checked ? everyone.dataset.count : ticked.length;
  const save = form.querySelector("#save");
  save.disabled = !count;
  save.textContent = count ? `Save for ${count}` : "Tick a row";
  history.replaceState({ ticked }, "");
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

// A page that the browser kept in memory has an old list, and a form that may have been saved already.
window.addEventListener("pageshow", (event) => event.persisted && location.reload());

if (all) {
  all.hidden = document.querySelector("#keys").hidden = false;
  boxes.forEach((box) => (box.checked = Boolean(history.state?.ticked.includes(box.value))));
  form.addEventListener("change", update);
  update();
  if (document.querySelector(".saved")) lastBox?.focus({ preventScroll: true });
}
