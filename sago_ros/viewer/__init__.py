"""The browser page. Only gui, runner, scene_view and server import viser."""
