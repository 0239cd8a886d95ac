"""What `import tailrace` offers. The commands call these functions too."""
