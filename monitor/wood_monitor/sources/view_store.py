"""Each source's view in Redis, and this replica's copy of it. docs/formats.md lists the keys."""

from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import redis
import structlog
from redis.client import Pipeline

from wood_monitor.redis_client import Keys
from wood_monitor.settings import Settings
from wood_monitor.sources.picture_incidents import PictureIncidents
from wood_monitor.sources.trends import Trends
from wood_monitor.views.memory import KEY_FIELD, STATE_FIELD, View, ViewProgress
from wood_monitor.views.picture import THUMBNAIL, Map, Picture, unit

log = structlog.get_logger(__name__)

INCIDENTS_FIELD, TEMPLATE_FIELD = "incidents", "template"
# A fixed view's copy takes about 0.8 MB, and any other's almost nothing.
COPIED_SOURCES = 1024
MAX_COMPARED_SOURCES = 1000


class Loaded(NamedTuple):
    """A source's view and picture incidents as they were read, so that `save` can tell what has changed.

    `names` are the key frames that Redis holds, or None if it has no readable view. `view` is None if neither Redis nor
    this replica has one.
    """

    view: View | None
    incidents: PictureIncidents
    had_incidents: bool = False
    names: Collection[str] | None = None
    trusted: Sequence[str] = ()


def read_incidents(client: redis.Redis, settings: Settings, sources: Sequence[str]) -> list[PictureIncidents]:
    """Read each source's picture incidents, which are empty for an unknown source."""
    return [
        PictureIncidents.model_validate_json(text or "{}") for text in _read(client, settings, sources, INCIDENTS_FIELD)
    ]


def read_views(client: redis.Redis, settings: Settings, sources: Sequence[str]) -> list[ViewProgress | None]:
    """Read how far each source's view is learned, or None for a source that has none."""
    return [text and ViewProgress.model_validate_json(text) for text in _read(client, settings, sources, STATE_FIELD)]


def _read(client: redis.Redis, settings: Settings, sources: Sequence[str], field: str) -> list[Any]:
    reads, keys = client.pipeline(transaction=False), Keys(settings)
    for source in sources:
        reads.hget(keys.view(source), field)
    return reads.execute()


class ViewStore:
    """Loads and saves each source's view and picture incidents in Redis, and keeps a copy of the view.

    The copy saves reading the pictures for every batch, serves while Redis is down, and refills an emptied Redis.
    """

    def __init__(self, client: redis.Redis, settings: Settings) -> None:
        self._client, self._settings, self._keys = client, settings, Keys(settings)
        self._copies: OrderedDict[str, tuple[bytes, dict[str, Picture]]] = OrderedDict()

    def ask(self, reads: Pipeline, source: str) -> None:
        """Queue the read whose answer `load` takes."""
        reads.hmget(self._keys.view(source), [STATE_FIELD, INCIDENTS_FIELD])

    def load(self, source: str, answer: Sequence[bytes | None], with_view: bool) -> Loaded:
        """Build a source's view and incidents from Redis's answer to `ask`.

        It falls back on the copy if the stored view is absent or unreadable, and may raise redis.RedisError.
        """
        state, incidents = answer[0], PictureIncidents.model_validate_json(answer[1] or "{}")
        had_incidents = answer[1] is not None
        if not with_view:
            return Loaded(None, incidents, had_incidents)
        if state:
            try:
                view = self._with_pictures(source, state)
                self._keep(source, state, view)
                trusted = [each.id for each in view.keys.trusted]
                return Loaded(view, incidents, had_incidents, view.keys.names(), trusted)
            except ValueError as error:  # Also when another replica has just replaced a key frame.
                log.warning("view_unreadable", source=source, error=str(error))
        return Loaded(self.copy_of(source), incidents, had_incidents)

    def copy_of(self, source: str) -> View | None:
        """The view as this replica last loaded or saved it, or None."""
        if (found := self._copies.get(source)) is None:  # One look, since another thread may replace it.
            return None
        view = View.model_validate_json(found[0])
        view.keys.pictures = dict(found[1])
        return view

    def save(
        self, writes: Pipeline, source: str, before: Loaded, view: View | None, incidents: PictureIncidents
    ) -> None:
        """Queue the writes that store the view and the incidents. Of the pictures, only new ones are written."""
        name, fields = self._keys.view(source), dict[Any, Any]()
        if view:
            if before.names is None:
                writes.delete(name)  # Of whatever an unreadable state had left.
            pictures, trusted = view.keys.pictures, [each.id for each in view.keys.trusted]
            stored = before.names or ()
            fields = {KEY_FIELD + new: pictures[new].pack() for new in pictures.keys() - stored}
            fields[STATE_FIELD] = view.model_dump_json().encode()
            gone = [KEY_FIELD + old for old in stored if old not in pictures]
            has_template = view.is_fixed and trusted
            if has_template and trusted != before.trusted:
                fields[TEMPLATE_FIELD] = view.keys.template().astype("<f2").tobytes()
            elif not has_template and before.trusted:
                gone.append(TEMPLATE_FIELD)
            if gone:
                writes.hdel(name, *gone)
            self._keep(source, fields[STATE_FIELD], view)
        if incidents.trouble != "none":
            fields[INCIDENTS_FIELD] = incidents.model_dump_json()
        elif before.had_incidents:
            writes.hdel(name, INCIDENTS_FIELD)
        if fields:
            writes.hset(name, mapping=fields)
        if incidents.open:
            writes.persist(name)
        else:
            writes.expire(name, timedelta(days=self._settings.state_ttl_days))

    def templates(self) -> Mapping[str, Map]:
        """The templates of the fixed views, by source, for the sources that were seen most recently."""
        sources = list(Trends(self._client, self._settings).last_verdicts())[:MAX_COMPARED_SOURCES]
        sources = list(dict.fromkeys([*sources, *self._copies]))
        return {
            source: unit(np.frombuffer(packed, "<f2").astype(np.float32).reshape(THUMBNAIL, THUMBNAIL))
            for source, packed in zip(
                sources, _read(self._client, self._settings, sources, TEMPLATE_FIELD), strict=True
            )
            if packed
        }

    def _with_pictures(self, source: str, state: bytes) -> View:
        view, known = View.model_validate_json(state), self._copies.get(source, (b"", {}))[1]
        if missing := [name for name in view.keys.names() if name not in known]:
            found: Any = self._client.hmget(self._keys.view(source), [KEY_FIELD + name for name in missing])
            known = known | {name: Picture.unpack(data or b"") for name, data in zip(missing, found, strict=True)}
        view.keys.pictures = {name: known[name] for name in view.keys.names()}
        return view

    def _keep(self, source: str, state: bytes, view: View) -> None:
        self._copies[source] = state, dict(view.keys.pictures)
        self._copies.move_to_end(source)
        if len(self._copies) > COPIED_SOURCES:
            self._copies.popitem(last=False)
