"""What talosctl 1.13 and 1.14 do differently from 1.12."""
