name: churnwatch

# Each service's build gets a tag of its own, as Compose cannot export one tag twice. They share every layer.
x-churnwatch: &churnwatch
  build: { context: ., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  stop_grace_period: 15s
  volumes: [data:/data]
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }
  environment: &settings
    CHURNWATCH_KAFKA_BROKERS: kafka:19092
    CHURNWATCH_REDIS_URL: redis://redis:6379/0
    CHURNWATCH_DATA_DIR: /data
    CHURNWATCH_HTTP_HOST: 0.0.0.0
    CHURNWATCH_LOG_FORMAT: ${CHURNWATCH_LOG_FORMAT:-json}
    # A name with no value is passed on from your shell, or from a file named .env beside this one.
    CHURNWATCH_GROUP:
    CHURNWATCH_ORDERS_TOPIC:
    CHURNWATCH_INTERACTIONS_TOPIC:
    CHURNWATCH_ALERTS_TOPIC:
    CHURNWATCH_DEAD_LETTER_TOPIC:
    CHURNWATCH_HOLDOUT_TOPIC:
    CHURNWATCH_SCORES_TOPIC:
    CHURNWATCH_PARTITIONS:
    CHURNWATCH_TIMEZONE:
    CHURNWATCH_COLUMN:
    CHURNWATCH_KIND:
    CHURNWATCH_SHOP_ID_PREFIX:
    CHURNWATCH_DATES:
    CHURNWATCH_DECIMAL:
    CHURNWATCH_AMOUNT_UNIT:
    CHURNWATCH_AMOUNT_CURRENCY:
    CHURNWATCH_MAPPING:
    CHURNWATCH_FILES:
    CHURNWATCH_CURRENCY:
    CHURNWATCH_RATES:
    CHURNWATCH_CUSTOMER_IS:
    CHURNWATCH_SCHEMA_REGISTRY_URL:
    CHURNWATCH_THRESHOLD:
    CHURNWATCH_HOLDOUT_SHARE:
    CHURNWATCH_OUTAGE_GRACE:
    CHURNWATCH_DORMANT_AFTER:
    CHURNWATCH_ARCHIVE_KEEP:
    CHURNWATCH_CHURN:
    CHURNWATCH_HORIZON:
    CHURNWATCH_CELL:
    CHURNWATCH_UNITS:
    CHURNWATCH_LAYERS:
    CHURNWATCH_LOOKBACK:
    CHURNWATCH_REFRESH_EVERY:
    CHURNWATCH_ARCHIVE_EVERY:
    CHURNWATCH_DEVICE:
    CHURNWATCH_WEBHOOK_URL:
    CHURNWATCH_WEBHOOK_SECRET:
    CHURNWATCH_WEBHOOK_AUTH_HEADER:
    CHURNWATCH_WEBHOOK_CONTENT_TYPE:
    CHURNWATCH_WEBHOOK_NOTICES:
    CHURNWATCH_SLACK_URL:
    CHURNWATCH_DESTINATIONS:
    CHURNWATCH_ROUTES:
    CHURNWATCH_DIGEST_EVERY:
    CHURNWATCH_NOTICE_AFTER:
    CHURNWATCH_DAILY_BUDGET:
    CHURNWATCH_MAVEN_URL:

x-probe: &probe
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *probe
      timeout: 15s
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]

  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: [redis:/data]
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, ping]

  # docker compose up --scale worker=3
  worker:
    <<: *churnwatch
    image: churnwatch:0.4.0 # the tag that deploy/kubernetes names
    command: [worker]
    volumes: []
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]

  trainer:
    <<: *churnwatch
    command: [trainer]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9465/healthz')"]

  # Its link, with a token that is new at each start, is in `docker compose logs console`.
  console:
    <<: *churnwatch
    command: [console, --new-token]
    volumes: []
    ports: ["127.0.0.1:9466:9466"]
    environment:
      <<: *settings
      CHURNWATCH_CONSOLE_TOKEN:
      CHURNWATCH_CONSOLE_TEAM_TOKEN:
      CHURNWATCH_CONSOLE_USER_HEADER:
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9466/healthz')"]

  # It needs somewhere to deliver to: export a CRM's key or a URL, and run `docker compose --profile deliver up`.
  deliver:
    <<: *churnwatch
    profiles: [deliver]
    command: [deliver]
    environment:
      <<: *settings
      CHURNWATCH_KLAVIYO_KEY:
      CHURNWATCH_KLAVIYO_URL:
      CHURNWATCH_KLAVIYO_EXTERNAL_IDS:
      CHURNWATCH_KLAVIYO_CREATE_PROFILES:
      CHURNWATCH_SYNC_PROFILES:
      CHURNWATCH_HUBSPOT_KEY:
      CHURNWATCH_HUBSPOT_URL:
      CHURNWATCH_SEGMENT_KEY:
      CHURNWATCH_SEGMENT_URL:
      CHURNWATCH_SEGMENT_CHECK_KEY:
      CHURNWATCH_SMTP_URL:
      CHURNWATCH_MAIL_FROM:
      CHURNWATCH_MAIL_TO:
      CHURNWATCH_WEEKLY_AT:
      CHURNWATCH_CONSOLE_URL:
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9467/healthz')"]

  # Export the secret of each route that you want, and run `docker compose --profile receive up`.
  # Vendors reach it through a proxy or a tunnel of yours that speaks HTTPS.
  receive:
    <<: *churnwatch
    profiles: [receive]
    command: [receive]
    ports: ["127.0.0.1:9468:9468"]
    environment:
      <<: *settings
      CHURNWATCH_RECEIVE_TOKEN:
      CHURNWATCH_SHOPIFY_SECRET:
      CHURNWATCH_STRIPE_SECRET:
      CHURNWATCH_WOOCOMMERCE_SECRET:
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9468/readyz')"]

  # Export the shop's address and key, and run `docker compose --profile pull up`.
  pull:
    <<: *churnwatch
    profiles: [pull]
    command: [pull]
    environment:
      <<: *settings
      CHURNWATCH_WOOCOMMERCE_URL:
      CHURNWATCH_WOOCOMMERCE_KEY:
      CHURNWATCH_WOOCOMMERCE_KEY_SECRET:
      CHURNWATCH_WOOCOMMERCE_KEY_IN_QUERY:
      CHURNWATCH_STRIPE_KEY:
      CHURNWATCH_STRIPE_URL:
      CHURNWATCH_SHOPIFY_SHOP:
      CHURNWATCH_SHOPIFY_CLIENT_ID:
      CHURNWATCH_SHOPIFY_CLIENT_SECRET:
      CHURNWATCH_DATABASE_URL:
      CHURNWATCH_DATABASE_QUERY:
      CHURNWATCH_PULL_EVERY:
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9469/readyz')"]

  # docker compose --profile demo up
  demo:
    <<: *churnwatch
    profiles: [demo]
    command: [demo, --feed]
    restart: "no"
    depends_on:
      worker: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    depends_on: [prometheus]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

volumes: { data: {}, kafka: {}, redis: {}, prometheus: {}, grafana: {} }
