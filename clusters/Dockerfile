# From the repository's root: docker build --file clusters/Dockerfile --tag REGISTRY/hardmile:TAG .
# The build needs no GPU. The toolkit stays in the image, since DeepSpeed and torch.compile use it later.
# Its major version must be that of the locked torch.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

# Ray's launchers need ssh and rsync, and KubeRay's probes wget. Ubuntu drops old versions, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates openssh-client python3-dev python3-venv rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/hardmile
ENV PATH=/opt/hardmile/bin:$PATH

WORKDIR /opt/source
COPY requirements.lock ./
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint requirements.lock torch numpy ninja setuptools

# gsplat's wheel has no binary, and would compile on each new machine. 8.0 is the A100, and 9.0 the H100.
ARG TORCH_CUDA_ARCH_LIST="8.0;9.0"
ARG MAX_JOBS=4
RUN pip install --no-cache-dir --constraint requirements.lock --no-build-isolation --no-binary gsplat \
        gsplat==1.5.3 \
    && python -c "import torch, gsplat.csrc"

COPY . ./
# The clouds' clients are for the autoscaler on the head.
RUN pip install --no-cache-dir --constraint requirements.lock ".[nuscenes,world,cluster,cuda]" \
        boto3==1.44.5 google-api-python-client==2.202.0

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Ubuntu's own user. Numba keeps its kernels under this home, where it cannot write beside the source.
USER 1000
WORKDIR /home/ubuntu
ENTRYPOINT []
CMD ["hardmile", "--help"]
