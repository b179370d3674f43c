"""The dashboard and its JSON API. Nothing else imports this package."""
