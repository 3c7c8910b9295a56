"""Clinical text: sections, identifiers, findings and overlap. It needs no model."""
