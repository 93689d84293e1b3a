const panel = document.getElementById("panel");
const findings = [...document.querySelectorAll(".sign:is(.fail, .doubted, .typo)")];
let chosen = null;

function choose(sign) {
  for (const [each, isShown] of [[chosen, false], [sign, true]]) {
    if (each) {
      each.classList.toggle("chosen", isShown);
      document.getElementById(`details-${each.getAttribute("data-claim")}`).hidden = !isShown;
    }
  }
  chosen = sign;
  panel.hidden = !sign;
}

function goTo(sign) {
  choose(sign);
  sign.scrollIntoView({ block: "start", inline: "center" });
  scrollBy(0, -innerHeight / 4);
}

function onChoice(event) {
  const target = event.target.closest("[data-claim]");
  if (!target) return;
  event.preventDefault();
  const sign = document.getElementById(`sign-${target.getAttribute("data-claim")}`);
  if (sign === target) choose(sign);
  else goTo(sign);
}

document.addEventListener("click", onChoice);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "Enter" || event.key === " ") onChoice(event);
});
document.getElementById("close").addEventListener("click", () => choose(null));
document.getElementById("next").hidden = findings.length === 0;
document.getElementById("next").addEventListener("click", () => {
  const isLater = (sign) => chosen.compareDocumentPosition(sign) & Node.DOCUMENT_POSITION_FOLLOWING;
  goTo(findings.find(isLater) ?? findings[0]);
});
