// The words for the names that the admin routes use.

export const CAUSES = {
  volatile_span: ["Changing text in the system prompt", "A rewrite moves it out of the way where that is safe."],
  new_prompt: ["A new system prompt", "Nothing like it was seen before."],
  tool_order: ["Tools in another order", "A rewrite keeps one order once the client keeps varying it."],
  changed_tool: ["Tools added, removed or edited", "Only the client can keep them still."],
  volatile_message: ["Changing text early in a message", "A rewrite puts the static part first where that is safe."],
  history_edit: ["Earlier messages edited or dropped", "Only the client can keep them still."],
};

export const PLACES = {
  stay: "Stays",
  "system-end": "To the end of the system text",
  "message-end": "To the end of its message",
  "late-system": "Into a later system message",
  "first-message": "Into the first user message",
  "last-message": "Into the last message",
  "list-order": "Sorted",
  "tool-order": "Put in one order",
  "json-keys": "Keys put in one order",
};

/** The rewrites that move no part of the system text. */
export const EDITS = {
  nonce: "nonce dropped",
  "tool-order": "tools put in one order",
  "list-order": "list sorted",
  "document-order": "documents put in order",
  "user-template": "fixed text of the message put first",
  "json-keys": "JSON keys put in one order",
  "join-system": "system messages joined",
  note: "system message moved beside the last message",
  trim: "whitespace trimmed",
  "fold-case": "put into lower case",
  pad: "padded",
};

export const ENGINES = {
  vllm: "vLLM",
  sglang: "SGLang",
  llamacpp: "llama.cpp",
  ollama: "Ollama",
  router: "llama.cpp’s router",
  "llama-swap": "llama-swap",
  lmstudio: "LM Studio",
  generic: "OpenAI-compatible",
};

export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
