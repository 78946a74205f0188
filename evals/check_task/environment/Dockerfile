# Harbor requires this folder. The check's bubblewrap environment builds no image from it.
FROM debian:stable-slim
WORKDIR /app
