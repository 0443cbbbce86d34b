"""Turns the bytes of a request into a `ParsedRequest`, and checks that its tenant may use the model."""

from contextlib import suppress

from msgspec.structs import replace

from proxy.config.models import ModelOptions
from proxy.config.settings import Settings
from proxy.dialects.conversation import Conversation
from proxy.dialects.ollama.fields import options_for
from proxy.dialects.registry import RESPONSES
from proxy.engines.fleet import Fleet
from proxy.model import wire
from proxy.model.adapters import adapters_of
from proxy.model.body import RequestBody
from proxy.model.dialect import Dialect
from proxy.model.errors import EndReason, Failure
from proxy.model.headers import REWRITE_HEADER
from proxy.model.mode import Mode, own_mode
from proxy.model.request import ParsedRequest, RequestHead, Tenant
from proxy.pipeline.recent import Decoded, RecentRequests
from proxy.prompt.parts import Json, Prompt, Scope
from proxy.rewrite.service import Rewriter

MAX_MODEL_NAME = 1024
MAX_MODEL_LABELS = 256
RESPONSE_OPERATIONS = ("", "compact", "input_tokens")  # anything else after /v1/responses/ is an id


class RequestParser:
    def __init__(self, settings: Settings, fleet: Fleet, rewriter: Rewriter, recent: RecentRequests) -> None:
        self._models = settings.models
        self._any_model = ModelOptions()
        self._mode = settings.rewrite.mode
        self._fleet = fleet
        self._rewriter = rewriter
        self._recent = recent
        self._labels: set[str] = set()

    def parse(self, head: RequestHead, tenant: Tenant, raw: bytes, dialect: Dialect | None) -> ParsedRequest:
        """Parse a request to a route that Warmfront serves. Raises `Failure` if the body is not a JSON object."""
        conversation = dialect if isinstance(dialect, Conversation) else None
        decoded = self._recent.decode(tenant.id, raw, conversation) if conversation else Decoded(*wire.parse(raw))
        fields = decoded.fields
        body = RequestBody(raw, fields)
        scope = _scope(tenant, body, fields.get("model"))
        options = options_for(scope.model, self._models) or self._any_model
        understood = decoded.exact and isinstance(fields.get("stream"), bool | None)
        understood = understood and (dialect is None or dialect.understands(fields))
        state_ids = dialect.state_ids(fields) if dialect else ()
        if dialect is None or not understood:
            return self._capped(ParsedRequest(head, body, tenant, scope, options, understood, state_ids, dialect))
        mode = self._mode_for(head, tenant, options)
        body = body.edited(dialect.restore_ids(fields))
        reading = self._recent.read(scope, raw, decoded, conversation) if conversation and not body.changes else None
        prompt = reading.prompt if reading else dialect.prompt(body.fields)
        body, prompt, actions = self._normalized(body, prompt, dialect, mode)
        packed: Json = {}
        if conversation and reading and body.fields[conversation.messages_field] is reading.messages:
            packed[conversation.messages_field] = reading.packed
        return self._capped(
            ParsedRequest(
                head, body, tenant, scope, options, understood, state_ids, dialect, prompt, mode, actions, packed
            )
        )

    def parse_other(self, head: RequestHead, tenant: Tenant, raw: bytes, path: str) -> ParsedRequest:
        """Parse a request that is only passed on, to find the model and the stored responses that it names."""
        fields: Json = {}
        if raw.lstrip()[:1] == b"{":
            with suppress(Failure):
                fields = wire.parse(raw)[0]
        body = RequestBody(raw, fields)
        collection, _, item = path.removeprefix("/v1/").partition("/")
        scope = _scope(tenant, body, item if collection == "models" else fields.get("model"))
        state_ids = []
        if collection == "responses":
            in_path = [] if item in RESPONSE_OPERATIONS else [item.partition("/")[0]]
            state_ids = in_path + RESPONSES.state_ids(fields)
        options = self._models.get(scope.model, self._any_model)
        return ParsedRequest(head, body, tenant, scope, options, state_ids=state_ids)

    def label(self, model: str) -> str:
        """Return the model's label in the metrics. Unknown models, and any beyond the limit, are `other`."""
        name = model if model in self._models else self._fleet.own_name(model)
        if name is None or (name not in self._labels and len(self._labels) >= MAX_MODEL_LABELS):
            return "other"
        self._labels.add(name)
        return name

    def _normalized(
        self, body: RequestBody, prompt: Prompt | None, dialect: Dialect, mode: Mode
    ) -> tuple[RequestBody, Prompt | None, tuple[str, ...]]:
        """Normalize the text as the settings ask. Return the body, its prompt, and the names of the edits."""
        if prompt is None or mode in ("off", "observe"):
            return body, prompt, ()
        changes, actions = self._rewriter.normalize(dialect, body.fields, prompt)
        if not changes:
            return body, prompt, ()
        body = body.edited(changes)
        return body, dialect.prompt(body.fields), actions

    def _capped(self, parsed: ParsedRequest) -> ParsedRequest:
        """Apply the lower of the tenant's and the model's cap on output tokens. The cache key then holds that limit."""
        tenants, models = parsed.tenant.max_output_tokens, parsed.options.max_output_tokens
        cap = min(tenants, models) if tenants and models else tenants or models
        if not cap or parsed.dialect is None:
            return parsed
        least = max(engine.info.profile.least_limit for engine in self._fleet.everything.serving(parsed.scope.model))
        changes = parsed.dialect.cap_output(parsed.body.fields, cap, least)
        return replace(parsed, body=parsed.body.edited(changes), output_cap=cap) if changes else parsed

    def _mode_for(self, head: RequestHead, tenant: Tenant, options: ModelOptions) -> Mode:
        """A header can turn rewriting off."""
        if head.headers.get(REWRITE_HEADER, "").lower() == "off":
            return "off"
        return own_mode(tenant.rewrite, options.rewrite) or self._mode


def _scope(tenant: Tenant, body: RequestBody, named_model: object) -> Scope:
    """Return the request's tenant and model. Raises `Failure` if the tenant may not use that model."""
    model = named_model if isinstance(named_model, str) else ""
    if len(model) > MAX_MODEL_NAME:
        raise Failure(400, EndReason.INVALID_REQUEST, f"The model's name is over {MAX_MODEL_NAME} characters long.")
    if tenant.models is not None and (body.raw or model):
        # Go reads field names in any case, so to Ollama `Model` would be the model.
        twice = sum(name.casefold() == "model" for name in body.fields) > 1
        if twice or not tenant.may_use(model) or not _may_use_adapters(tenant, model, body.fields):
            raise Failure(404, EndReason.MODEL_NOT_FOUND, "This API key has no such model. /v1/models lists its own.")
    return Scope(tenant.id, model)


def _may_use_adapters(tenant: Tenant, model: str, fields: Json) -> bool:
    if fields.get("lora"):  # llama.cpp selects adapters by number, which a list of names cannot allow
        return False
    return all(tenant.may_use(name) or tenant.may_use(f"{model}:{name}") for name in adapters_of(fields))
