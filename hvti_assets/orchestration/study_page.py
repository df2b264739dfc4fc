"""The asset that stands for a study as a whole: its tags, what it needs, and what can be done."""

from collections.abc import Sequence

import dagster as dg

from hvti_assets.errors import listing
from hvti_assets.orchestration import event_log
from hvti_assets.orchestration.attention import PAGE, Line, in_full
from hvti_assets.orchestration.discovery import Folder
from hvti_assets.orchestration.event_log import Records
from hvti_assets.orchestration.links import tag_link, update_link
from hvti_assets.orchestration.pages import (
    MOST_INLINE,
    Metadata,
    fingerprint_of,
    group_name,
    moment,
)
from hvti_assets.registry.version import Tag
from hvti_assets.tables import markdown


def study_spec(folder: Folder) -> dg.AssetSpec:
    return dg.AssetSpec(
        folder.page_key,
        description=(
            "The study as a whole, with its tags and what it needs.\n\n"
            f"- **{tag_link(folder.prefix)}**, which locks it as it now stands.\n"
            f"- **{update_link(folder.prefix)}**, which runs its queries and cuts its sets."
        ),
        group_name=group_name(folder.prefix),
    )


def publish_studies(
    instance: dg.DagsterInstance, folders: Sequence[Folder], lines: Sequence[Line]
) -> None:
    """Record each study's page, unless Dagster has it already."""
    records = Records(instance, [folder.page_key for folder in folders], [])
    for folder in folders:
        assert folder.study is not None
        tags = list(folder.study.manifest.tags.values())
        # With their long addresses, links would put the list behind "[Show Markdown]".
        needs = in_full([one._replace(link=None) for one in lines if one.folder == folder.prefix])
        version = fingerprint_of(needs, [dict(tag.record) for tag in tags])
        if records.data_version(folder.page_key) != version:
            metadata: Metadata = {PAGE: dg.MetadataValue.md(needs)}
            for tag in reversed(tags):
                metadata |= _tag_entries(tag)
            marks = {event_log.DATA_VERSION: version, event_log.USER_PROVIDED: "true"}
            event = dg.AssetMaterialization(folder.page_key, metadata=metadata, tags=marks)
            instance.report_runless_asset_event(event)


def _tag_entries(tag: Tag) -> Metadata:
    """The versions of a large study go apart, so that they do not hide the rest."""
    record = tag.record
    facts = [f"Made by {record.tagged_by}, {moment(record.tagged_at)}"]
    if record.message:
        facts.append(f"Why: {record.message}")
    lacking = {"Without": record.without, "Waiting": record.waiting, "Held": record.held}
    facts += [f"{title}: {listing(names)}" for title, names in lacking.items() if names]
    about = "  \n".join(map(markdown, facts))
    versions = "\n".join(f"- {markdown(f'{n}: {one.version}')}" for n, one in tag.versions.items())
    pages = {f"Tag {tag.name}": f"{about}\n\n{versions}"}
    if len(pages[f"Tag {tag.name}"]) > MOST_INLINE:
        pages = {f"Tag {tag.name}": about, f"Tag {tag.name}, versions": versions}
    return {title: dg.MetadataValue.md(page) for title, page in pages.items()}
