"""The Web API, in the protocol of Dataverse. Every rule is the client's, and none is here."""
