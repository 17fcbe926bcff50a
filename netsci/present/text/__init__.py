"""Tables as text for people, spreadsheets and programs."""
