"""What happens in Redis behind the widget of a lesson. It draws nothing."""
