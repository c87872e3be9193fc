"""Dataverse's queries: OData, FetchXml and QueryExpression become one tree, and that SQL."""
