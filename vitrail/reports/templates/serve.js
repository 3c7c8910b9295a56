const by = (id) => document.getElementById(id);
let latest = 0;

function show(answer) {
  const doubt = answer.unfamiliar
    ? "This case is unlike those that the model was built on. Do not rely on its scores."
    : answer.flags?.length
      ? `The draft was flagged: ${answer.flags.join("; ")}.`
      : answer.abstain
        ? `The model abstains. Not ruled out: ${answer.possible.join(", ") || "no finding"}.`
        : "";
  by("decision").textContent = doubt ? "No decision" : answer.prediction.replaceAll("|", ", ") || "No finding";
  by("doubt").textContent = doubt;
  by("doubt").hidden = !doubt;
  by("synthetic").hidden = !answer.synthetic;
  Object.assign(by("draft"), { textContent: answer.draft ?? "", hidden: !answer.draft });
  by("scores").replaceChildren();
  for (const [name, score] of Object.entries(answer.scores).sort((a, b) => (answer.units ? 0 : b[1] - a[1]))) {
    const row = by("scores").insertRow();
    row.insertCell().textContent = name;
    Object.assign(row.insertCell(), { className: "number", textContent: score.toFixed(3) });
    if (answer.units) {
      row.insertCell().textContent = answer.units[name].replace(/[{}]|^1$/g, "");
      continue;
    }
    const bar = row.insertCell().appendChild(document.createElement("span"));
    bar.className = "bar";
    bar.appendChild(document.createElement("i")).style.width = `${100 * score}%`;
  }
  for (const [name, score] of Object.entries(answer.zero_shot ?? {})) {
    const row = by("scores").insertRow();
    row.insertCell().textContent = name;
    Object.assign(row.insertCell(), { className: "number", textContent: score.toFixed(3) });
    row.insertCell().textContent = "zero-shot: no probability, and not tested";
  }
  by("map").src = `data:image/png;base64,${answer.heat_map.png}`;
  by("about").textContent = answer.heat_map.about
    ? `Where the model finds evidence for ${answer.heat_map.about}.`
    : answer.simulated
      ? "The measurement was simulated from this image."
      : "";
  for (const [name, content] of Object.entries(answer.files ?? {})) {
    const link = { href: `data:application/octet-stream;base64,${content}`, download: name, textContent: name };
    by("about").append(" ", Object.assign(document.createElement("a"), link));
  }
  const lacks = answer.lacks?.length ? `. Scored without ${answer.lacks.join(" and ")}` : "";
  by("origin").textContent = `Version ${answer.model}, prediction ${answer.id}${lacks}`;
  by("result").hidden = false;
}

async function send(files, bare = false) {
  if (!files.length && !bare) return;
  const turn = ++latest;
  const body = new FormData();
  const label = files.length > 1 ? `${files.length} files` : (files[0]?.name ?? "the fields");
  for (const file of files) body.append("file", file, "image");
  for (const field of document.querySelectorAll(".field")) body.append(field.name, field.value);
  body.append("heat_map", "true");
  // An earlier image's result must never stand beside this one's name.
  by("result").hidden = true;
  by("status").textContent = `Scoring ${label}…`;
  try {
    const headers = by("token") ? { Authorization: `Bearer ${by("token").value.trim()}` } : {};
    const reply = await fetch("v1/predict", { method: "POST", body, headers });
    const answer = await reply.json();
    if (turn !== latest) return;
    if (!reply.ok) throw new Error(reply.status === 401 ? "Enter a valid token." : answer.detail);
    show(answer);
    by("status").textContent = label;
  } catch (error) {
    if (turn === latest) by("status").textContent = `No result for ${label}. ${error.message}`;
  }
}

by("file").addEventListener("change", (event) => {
  send([...event.target.files]);
  event.target.value = "";
});
by("bare")?.addEventListener("click", () => send([], true));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  send([...event.dataTransfer.files]);
});
