// The controls of a call's form. Text that is refused stays where it was typed, with its error.
import { button, h, labelled, put, select, setText } from "./dom.js";
import { shapeText } from "./positions.js";
import { readingButtons } from "./readings.js";

export class TextField {
  constructor(label, message, submit) {
    this.element = h("input.mono.text", { "aria-label": label, "data-key": label, spellcheck: "false", autocomplete: "off" });
    this.message = message;
    this.element.addEventListener("input", () => {
      this.typed = true;
      this.element.dataset.typing = "";
      this.grow();
    });
    this.element.addEventListener("keydown", (event) => event.key === "Escape" && this.discard());
    this.element.addEventListener("change", async () => {
      const text = this.element.value;
      delete this.element.dataset.typing;
      try {
        await submit(text);
        if (this.element.value === text) this.discard();
      } catch (error) {
        this.element.setAttribute("aria-invalid", "true");
        setText(message, error.message);
      }
    });
  }

  show(text) {
    this.text = text;
    if (!this.typed && this.element.value !== text) {
      // Tab selects a field's text so that typing replaces it, and that must still hold for the new text.
      const { selectionStart, selectionEnd, value } = this.element;
      this.element.value = text;
      if (selectionStart === 0 && selectionEnd === value.length && this.element.matches(":focus")) this.element.select();
    }
    this.grow();
    return this.element;
  }

  discard() {
    if (this.element.hasAttribute("aria-invalid")) setText(this.message, "");
    this.element.removeAttribute("aria-invalid");
    this.typed = false;
    delete this.element.dataset.typing;
    this.show(this.text);
  }

  get isRefused() {
    return this.element.hasAttribute("aria-invalid");
  }

  grow() {
    this.element.style.setProperty("--characters", this.element.value.length);
  }
}

/** The arguments that are no arrays. */
export class Arguments {
  constructor(request, message, report) {
    Object.assign(this, { request, message, report });
    this.element = h(".contents");
    this.fields = new Map();
  }

  update(form, problems) {
    const layout = JSON.stringify([form.operation, form.fields.map(({ name, choices }) => [name, choices])]);
    if (layout !== this.layout) {
      this.discard();
      this.fields = new Map(form.fields.map((field) => [field.name, this.control(field)]));
      put(this.element, [...this.fields].map(([name, { element }]) => labelled(name, element)));
    }
    this.layout = layout;
    for (const { name, text } of form.fields) {
      const field = this.fields.get(name);
      field.show(text);
      field.element.classList.toggle("faulty", problems.some((problem) => problem.name === name));
    }
  }

  control({ name, kind, choices }) {
    const send = (text) => this.request(kind === "key" ? "key" : "argument", { name, text });
    if (choices) {
      const element = select(name, choices, null, (text) => this.report(send(text)));
      return { element, show: (text) => (element.value = text) };
    }
    if (kind === "flag") {
      const element = h("input", { type: "checkbox", "data-key": name, onchange: () => this.report(send(String(element.checked))) });
      return { element, show: (text) => (element.checked = text === "True") };
    }
    const field = new TextField(name, this.message, send);
    field.element.classList.add(kind);
    return field;
  }

  discard() {
    this.fields.forEach((field) => field.discard?.());
  }

  /** Whether there was any refused text to drop. */
  dropRefused() {
    const refused = [...this.fields.values()].filter((field) => field.isRefused);
    refused.forEach((field) => field.discard());
    return refused.length > 0;
  }
}

/** An array's name, dtype and shape, and the menu that fills it. */
export class ArrayHeading {
  /** `dtypeChanged()` is called once this array has another dtype. */
  constructor(element, name, request, nextSeed, dtypeChanged, drafts) {
    Object.assign(this, { name, request, nextSeed, dtypeChanged, drafts });
    this.title = h(".title");
    this.about = h(".about");
    this.message = h(".error", { role: "alert" });
    this.sheet = h(".sheet.stack", { hidden: true });
    this.shape = new TextField(`Shape of ${name}`, this.message, (text) => request("shape", { name, text }));
    put(element, this.title, this.about, this.sheet, this.message);
    if (drafts.has(name)) this.openSheet(drafts.get(name), false);
  }

  update(view, { form, dtypes, fills }) {
    const { name } = this;
    const dtype = form.numbers[name] ? form.number : view.dtype;
    const layout = JSON.stringify([dtype, form.aliases[name], name in form.numbers]);
    this.shape.show(shapeText(view.shape));
    if (layout === this.layout) return;
    this.layout = layout;
    const menu = select(`Fill ${name}`, [["", "fill"], ...Object.entries(fills), ["text", "Type or paste…"]], "", (how) => {
      menu.selectedIndex = 0;
      if (how === "text") this.openSheet();
      else if (how) this.attempt("fill", { how, seed: this.nextSeed(fills[how].startsWith("Random")) });
    });
    menu.className = "menu";
    const choices = name in form.numbers ? [form.number, ...dtypes] : dtypes;
    put(this.title, h("b.name", {}, name), form.aliases[name] && h("code", { title: "Its name in the key" }, form.aliases[name]), menu);
    put(this.about, select(`Dtype of ${name}`, choices, dtype, (text) => this.setDtype(text)), this.shape.element);
  }

  async attempt(request, values) {
    try {
      await this.request(request, { name: this.name, ...values });
      this.discard();
    } catch (error) {
      put(this.message, error.message, readingButtons(error, (text) => this.attempt("paste", { text })));
    }
  }

  async setDtype(text) {
    try {
      await this.request("dtype", { name: this.name, text });
      this.dtypeChanged();
    } catch (error) {
      setText(this.message, error.message);
    }
  }

  /** A typed array that was refused may fit another dtype. */
  retryRefused() {
    if (!this.sheet.hidden && this.message.textContent) this.attempt("paste", { text: this.sheet.querySelector("textarea").value });
  }

  /** Whether there was any refused text to drop. A typed array stays in its box. */
  dropRefused() {
    const { isRefused } = this.shape;
    if (isRefused) this.shape.discard();
    setText(this.message, "");
    return isRefused;
  }

  /** A box for the whole array as text. */
  async openSheet(text, takesFocus = true) {
    const area = h("textarea", { rows: 5, "aria-label": `${this.name} as text`, spellcheck: "false", placeholder: "A list, a printed tensor or array, or cells from a spreadsheet" });
    area.value = text ?? (await this.request("text", { name: this.name }));
    const keep = () => this.drafts.set(this.name, area.value);
    keep();
    area.addEventListener("input", keep);
    const apply = () => this.attempt("paste", { text: area.value });
    area.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.discard();
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) apply();
    });
    put(this.sheet, area, h(".bar", {}, button("Apply", apply, { class: "primary" }), button("Cancel", () => this.discard())));
    this.sheet.hidden = false;
    if (takesFocus) area.focus();
    if (text === undefined) area.select();
  }

  /** A paste that is refused opens as text, to be mended. */
  async paste(text) {
    await this.attempt("paste", { text });
    if (this.message.textContent) this.openSheet(text);
  }

  discard() {
    if (this.sheet.matches(":focus-within")) this.title.querySelector("select").focus();
    this.sheet.hidden = true;
    this.drafts.delete(this.name);
    this.shape.discard();
    setText(this.message, "");
  }
}
