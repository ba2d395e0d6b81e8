# One image for the controller and its agents. From the checkout's root:
#   docker build -f deploy/Dockerfile -t slotwise .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/slotwise && /opt/slotwise/bin/pip install --no-cache-dir ".[kubernetes]"

FROM python:3.12-slim
RUN useradd --uid 10001 --user-group --home-dir /var/lib/slotwise --create-home slotwise
COPY --from=build /opt/slotwise /opt/slotwise
ENV PATH=/opt/slotwise/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/slotwise
EXPOSE 8470
ENTRYPOINT ["slotwise"]
CMD ["serve", "-c", "/etc/slotwise/slotwise.toml", "--state", "/var/lib/slotwise/state"]
