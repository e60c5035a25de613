//! Turns OpenAPI descriptions into Effectgate's tools, and arguments into requests.
