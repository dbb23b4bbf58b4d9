apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
  namespace: ci
  annotations:
    azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata: {name: linux, namespace: ci}
spec:
  pollingInterval: 5
  maxReplicaCount: 20
  rollout: {strategy: gradual}
  jobTargetRef:
    backoffLimit: 0
    template:
      metadata:
        labels:
          azure.workload.identity/use: "true"  # Azure's webhook then sets the AZURE_ variables.
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        serviceAccountName: agent
        restartPolicy: Never
        terminationGracePeriodSeconds: 3900  # The longest build (here 60 minutes), plus 5 minutes.
        containers:
          - name: agent
            image: registry.example.com/agent:1.0
            workingDir: /azp
            securityContext: {runAsUser: 1000, runAsGroup: 1000}
            command:
              - bash
              - -ec
              - |
                # Exchanges the pod's federated token for an access token to Azure DevOps.
                # If that fails, it prints the error's code and keeps the previous access token.
                sign_in() {
                  local reply new_token
                  reply=$(curl --silent --show-error --max-time 20 \
                    --data grant_type=client_credentials \
                    --data "client_id=$AZURE_CLIENT_ID" \
                    --data scope=499b84ac-1321-427f-aa17-267ca6975798/.default \
                    --data client_assertion_type=urn:ietf:params:oauth:client-assertion-type:jwt-bearer \
                    --data-urlencode "client_assertion@$AZURE_FEDERATED_TOKEN_FILE" \
                    "${AZURE_AUTHORITY_HOST%/}/$AZURE_TENANT_ID/oauth2/v2.0/token") || return 1
                  new_token=$(jq -enr 'input | .access_token //
                    error("Could not sign in: \(.error_description | tostring | split(":")[0])")' \
                    <<<"$reply") || return 1
                  access_token=$new_token
                }

                remove_agent() {
                  ./config.sh remove --unattended --auth pat --token "$access_token"
                }

                unregister() {
                  trap '' TERM  # A second SIGTERM must not interrupt the wait.

                  # Azure refuses to remove an agent that has a build. Keep trying for as
                  # long as the agent's process ($!) is running. A build can outlast a
                  # token, so get a new one for the first attempt and for every twelfth.
                  local attempts=0
                  while kill -0 "$!" 2>/dev/null; do
                    if ((attempts++ % 12 == 0)); then sign_in || true; fi
                    if remove_agent; then return 0; fi
                    sleep 5
                  done
                  sign_in || true
                  remove_agent || echo "The agent could not be removed from its pool."
                }

                # On SIGTERM, bash lets the running command finish and then exits with its exit code.
                trap exit TERM
                sign_in
                trap unregister EXIT
                ./config.sh --unattended --url "$AZP_URL" --pool linux --agent "$POD_NAME" \
                  --auth pat --token "$access_token" --work /work --acceptTeeEula

                # The agent runs in the background so that bash can handle SIGTERM at once.
                # The signal is not passed on, because the agent would cancel its build.
                trap 'exit 0' TERM
                bash ./run-docker.sh --once &
                wait "$!"
            env:
              - name: POD_NAME
                valueFrom: {fieldRef: {fieldPath: metadata.name}}
              - {name: AZP_URL, value: "https://dev.azure.com/acme"}
            resources:
              requests: {cpu: "2", memory: 4Gi}
              limits: {memory: 4Gi}
            volumeMounts:
              - {name: work, mountPath: /work}
        volumes:
          - {name: work, emptyDir: {}}
  triggers:
    - type: external
      metadata:
        scalerAddress: keda-azure-scaler.keda-azure-scaler.svc:9090
        connectionRef: builds
        poolName: linux
        manageAgents: "true"
